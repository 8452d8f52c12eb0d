"""The model file: a ZIP of one JSON document and the ``.npy`` arrays that it names. Nothing in it is code.

The document mirrors the model's dataclasses, so their field names are the format.
"""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from tokenize import TokenError
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from forage.errors import ModelError
from forage.models.base import Predictor
from forage.safe_read import unzip

FORMAT = 1
MAX_BYTES = 500_000_000
_MAX_DOCUMENT_BYTES = 50_000_000
_LARGEST_FLOAT = 1e12  # Far above any fitted weight, and its square still fits a float32.
_DOCUMENT = "model.json"
# The last two come from the header of an array.
_DAMAGE = (ValueError, LookupError, TypeError, OverflowError, RecursionError, SyntaxError, TokenError)
# Looked up whole, since NumPy's releases differ in what NDArray is made of.
_DTYPES = {NDArray[dtype]: dtype for dtype in np.sctypeDict.values()}  # type: ignore[valid-type]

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
        members = unzip(data, MAX_BYTES)
        if len(members[_DOCUMENT]) > _MAX_DOCUMENT_BYTES:
            raise ValueError(f"{_DOCUMENT} is over {_MAX_DOCUMENT_BYTES:,} bytes")
        document = json.loads(members[_DOCUMENT])
        if type(document["format"]) is not int or document["format"] < 1:
            raise ValueError("it has no format number")
        if document["format"] > FORMAT or not (predictor := predictor_type(document["kind"])):
            raise ModelError(
                f"{path} is a {document.get('kind')!r} model of format {document['format']}, from a "
                f"newer forage. This one reads up to format {FORMAT}: upgrade it."
            )
        return _Decoder(members, predictor).decode(document, root), hashlib.sha256(data).hexdigest()
    except _DAMAGE as error:
        raise ModelError(
            f"{path} is not a forage model, or is damaged ({error}). Copy it again, or train a new one."
        ) from error


@cache
def _stored_types(stored: type) -> dict[str, Any]:
    types = get_type_hints(stored)
    return {each.name: types[each.name] for each in fields(stored) if each.metadata.get("stored", True)}


class _Decoder:
    """Each member is handed out once, so that a model can't be larger than its file unpacked."""

    def __init__(self, members: dict[str, bytes], predictor: type) -> None:
        self.members, self.predictor = members, predictor

    def decode(self, value: Any, hint: Any) -> Any:
        origin, arguments = get_origin(hint), get_args(hint)
        if hint is Predictor:
            return self.decode(value, self.predictor)
        if origin is UnionType:
            return None if value is None else self.decode(value, arguments[0])
        if hint is bytes:
            return self.members.pop(value)
        if hint in _DTYPES:
            return self._array(value, _DTYPES[hint])
        if origin is tuple and isinstance(value, list):
            hints = [arguments[0]] * len(value) if arguments[-1] is ... else arguments
            return tuple(self.decode(*pair) for pair in zip(value, hints, strict=True))
        if is_dataclass(hint) and isinstance(hint, type):
            return hint(
                **{name: self.decode(value[name], each) for name, each in _stored_types(hint).items()}
            )
        if type(value) is hint is str:
            return value.encode(errors="replace").decode()  # Half of a surrogate pair can't be printed.
        if type(value) is hint is bool or (type(value) is hint is int and abs(value) < 2**64):
            return value
        if hint is float and type(value) in (int, float) and abs(value) < _LARGEST_FLOAT:
            return value
        raise TypeError(f"{value!r:.40} is not {getattr(hint, '__name__', hint)}")

    def _array(self, name: str, dtype: type) -> np.ndarray:
        data = self.members.pop(name)
        np.lib.format.read_magic(buffer := io.BytesIO(data))
        shape, by_columns, found = np.lib.format.read_array_header_1_0(buffer)
        if found != dtype or by_columns:
            raise TypeError(f"{name} holds {found}")
        # Unlike np.load, this allocates nothing on the header's word.
        array = np.frombuffer(data, found, offset=buffer.tell()).reshape(shape).copy()
        if array.dtype.kind == "f" and not (abs(array) < _LARGEST_FLOAT).all():
            raise ValueError(f"{name} holds impossible values")
        return array
