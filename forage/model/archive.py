"""The model file: a ZIP of one JSON document and the ``.npy`` arrays that it names. Nothing in it is code.

The document mirrors the model's dataclasses, so their field names are the format.
"""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from forage.errors import ModelError, UsageError
from forage.model.predictor import Predictor

FORMAT = 1
MAX_BYTES = 500_000_000
_LARGEST = 1e30
_DOCUMENT = "model.json"
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    OverflowError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)

Stored = TypeVar("Stored")


def pack(contents: Mapping[str, Any]) -> bytes:
    """The same contents always give the same bytes."""
    members: dict[str, bytes] = {}

    def encode(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            np.save(buffer := io.BytesIO(), np.ascontiguousarray(value), allow_pickle=False)
            members[f"{name}.npy"] = buffer.getvalue()
            return f"{name}.npy"
        if isinstance(value, bytes):
            members[name] = value
            return name
        if is_dataclass(value):
            return {
                each.name: encode(getattr(value, each.name), f"{name}.{each.name}") for each in fields(value)
            }
        if isinstance(value, tuple | list):
            return [encode(item, f"{name}.{index}") for index, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    document = {"format": FORMAT} | {name: encode(value, name) for name, value in contents.items()}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in {_DOCUMENT: json.dumps(document, allow_nan=False).encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def unpack(
    path: Path, root: type[Stored], predictor_type: Callable[[str], type | None]
) -> tuple[Stored, str]:
    """Read a file into the dataclass `root`, checking each value's type. Also gives its SHA-256."""
    if path.stat().st_size > MAX_BYTES or not zipfile.is_zipfile(path):
        raise ModelError(
            f"{path} is not a forage model, or is cut short. Make one with `forage train LABELS`."
        )
    data = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES:,} bytes")
            document = json.loads(archive.read(_DOCUMENT))
            if document["format"] > FORMAT or not (predictor := predictor_type(document["kind"])):
                raise ModelError(
                    f"{path} is a {document.get('kind')!r} model of format {document['format']}, from a "
                    f"newer forage. This one reads up to format {FORMAT}: upgrade it."
                )
            return _Decoder(archive, predictor).decode(document, root), hashlib.sha256(data).hexdigest()
    except (*_DAMAGE, UsageError) as error:
        raise ModelError(
            f"{path} is not a forage model, or is damaged ({error}). Copy it again, or train a new one."
        ) from error


class _Decoder:
    def __init__(self, archive: zipfile.ZipFile, predictor: type) -> None:
        self.archive, self.predictor = archive, predictor

    def decode(self, value: Any, hint: Any) -> Any:
        origin, arguments = get_origin(hint), get_args(hint)
        if hint is Predictor:
            return self.decode(value, self.predictor)
        if origin is UnionType:
            return None if value is None else self.decode(value, arguments[0])
        if hint is bytes:
            return self.archive.read(value)
        if origin is np.ndarray:
            return self._array(value, get_args(arguments[1])[0])
        if origin is tuple and isinstance(value, list):
            hints = [arguments[0]] * len(value) if arguments[-1] is ... else arguments
            return tuple(self.decode(*pair) for pair in zip(value, hints, strict=True))
        if is_dataclass(hint) and isinstance(hint, type):
            types = get_type_hints(hint)
            names = [each.name for each in fields(hint) if each.metadata.get("stored", True)]
            return hint(**{name: self.decode(value[name], types[name]) for name in names})
        if type(value) is hint is not float or (hint is float and abs(value) < _LARGEST):
            return value
        raise TypeError(f"{value!r:.40} is not {getattr(hint, '__name__', hint)}")

    def _array(self, name: str, dtype: type) -> np.ndarray:
        data = self.archive.read(name)
        np.lib.format.read_magic(buffer := io.BytesIO(data))
        shape, by_columns, found = np.lib.format.read_array_header_1_0(buffer)
        if found != dtype or by_columns:
            raise TypeError(f"{name} holds {found}")
        # Unlike np.load, this allocates nothing on the header's word.
        array = np.frombuffer(data, found, offset=buffer.tell()).reshape(shape).copy()
        if not np.isfinite(array).all():
            raise ValueError(f"{name} holds values that aren't finite")
        return array
