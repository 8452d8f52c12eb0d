"""The model file: a ZIP of one JSON document and the arrays that it names. Nothing in it is code."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from pathlib import Path
from tokenize import TokenError
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from forage.errors import ModelError
from forage.safe_read import unzip

FORMAT = 2
MAX_BYTES = 500_000_000

_DOCUMENT = "model.json"
_MAX_DOCUMENT_BYTES = 50_000_000
_LARGEST_FLOAT = 1e12  # Far above any fitted weight, and its square still fits a float32.
# The last two come from the header of an array.
_DAMAGE = (ValueError, LookupError, TypeError, OverflowError, RecursionError, SyntaxError, TokenError)

_type_hints = cache(get_type_hints)


class NewerFile(Exception):
    """Says what a file holds that only a later forage knows."""


class State:
    """One dictionary of a model file, from which each value is taken with its type checked.

    Each array is handed out once, so that a model can't be larger than its file unpacked.
    """

    def __init__(self, document: Any, members: dict[str, bytes]) -> None:
        if not isinstance(document, dict):
            raise TypeError(f"{document!r:.40} is not a dictionary")
        self._document = document
        self._members = members

    def get(self, key: str, hint: Any, default: Any = MISSING) -> Any:
        """The value at `key`. With a `default`, older files may lack it.

        `hint` is bool, int, float, str or bytes; a NumPy scalar type, for an array of it; `State`; a
        dataclass whose fields are public names; or ``tuple[X, ...]`` or ``X | None`` of those.
        """
        if default is not MISSING and key not in self._document:
            return default
        return self._decode(self._document[key], hint)

    def _decode(self, value: Any, hint: Any) -> Any:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is UnionType:
            return None if value is None else self._decode(value, arguments[0])
        if origin is tuple and isinstance(value, list):
            hints = [arguments[0]] * len(value) if arguments[-1] is ... else arguments
            return tuple(self._decode(item, each) for item, each in zip(value, hints, strict=True))
        if hint is State:
            return State(value, self._members)
        if hint is bytes:
            return self._members.pop(value)
        if isinstance(hint, type) and issubclass(hint, np.generic):
            return self._array(value, hint)
        if isinstance(hint, type) and is_dataclass(hint):
            record = State(value, self._members)
            types = _type_hints(hint)
            return hint(
                **{each.name: record.get(each.name, types[each.name], each.default) for each in fields(hint)}
            )
        return _scalar(value, hint)

    def _array(self, name: str, dtype: type) -> np.ndarray:
        data = self._members.pop(name)
        np.lib.format.read_magic(buffer := io.BytesIO(data))
        shape, by_columns, found = np.lib.format.read_array_header_1_0(buffer)
        if found != dtype or by_columns:
            raise TypeError(f"{name} holds {found}")
        # Unlike np.load, this allocates nothing on the header's word.
        array = np.frombuffer(data, found, offset=buffer.tell()).reshape(shape).copy()
        if array.dtype.kind == "f" and not (abs(array) < _LARGEST_FLOAT).all():
            raise ValueError(f"{name} holds impossible values")
        return array


def _scalar(value: Any, hint: Any) -> Any:
    if type(value) is hint is str:
        return value.encode(errors="replace").decode()  # Half of a surrogate pair can't be printed.
    if type(value) is hint is bool or (type(value) is hint is int and abs(value) < 2**64):
        return value
    if hint is float and type(value) in (int, float) and abs(value) < _LARGEST_FLOAT:
        return value
    raise TypeError(f"{value!r:.40} is not {getattr(hint, '__name__', hint)}")


def pack(state: Mapping[str, Any]) -> bytes:
    """A model file's bytes. The same state always gives the same ones."""
    members: dict[str, bytes] = {}

    def encode(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            np.save(buffer := io.BytesIO(), np.ascontiguousarray(value), allow_pickle=False)
            members[f"{name}.npy"] = buffer.getvalue()
            return f"{name}.npy"
        if isinstance(value, bytes):
            members[name] = value
            return name
        if isinstance(value, Mapping):
            return {key: encode(item, f"{name}.{key}") for key, item in value.items()}
        if isinstance(value, tuple | list):
            return [encode(item, f"{name}.{index}") for index, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    document = {"format": FORMAT} | {name: encode(value, name) for name, value in state.items()}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in {_DOCUMENT: json.dumps(document, allow_nan=False).encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


@contextmanager
def unpacking(path: Path) -> Iterator[tuple[State, bytes]]:
    """Yield a file's state, in the present format, and its bytes. Whatever is unsound is a `ModelError`."""
    if path.stat().st_size > MAX_BYTES or not zipfile.is_zipfile(path):
        raise ModelError(
            f"{path} is not a forage model, or is cut short. Make one with `forage train LABELS`."
        )
    data = path.read_bytes()
    try:
        members = unzip(data, MAX_BYTES)
        if len(members[_DOCUMENT]) > _MAX_DOCUMENT_BYTES:
            raise ValueError(f"{_DOCUMENT} is over {_MAX_DOCUMENT_BYTES:,} bytes")
        yield State(_migrated(json.loads(members[_DOCUMENT])), members), data
    except NewerFile as newer:
        raise ModelError(f"{path} is {newer}, from a newer forage. Upgrade this one.") from None
    except _DAMAGE as error:
        raise ModelError(
            f"{path} is not a forage model, or is damaged ({error}). Copy it again, or train a new one."
        ) from error


def _migrated(document: dict[str, Any]) -> dict[str, Any]:
    number = document["format"]
    if type(number) is not int or number < 1:
        raise ValueError("it has no format number")
    if number > FORMAT:
        raise NewerFile(f"a model of format {number}")
    return _from_format_1(document) if number == 1 else document


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had two kinds of model, without versions, and kept a deep one's history outside it."""

    def windows(old: dict[str, Any]) -> dict[str, Any]:
        stages = {**old["stages"]}
        novelty = stages.pop("familiarity")
        return {
            "kind": "windows",
            "version": 1,
            **stages,
            "novelty": novelty,
            "refinement": old["second_look"],
        }

    kind, old = document["kind"], document["predictor"]
    if kind == "deep":
        predictor = {
            "kind": kind,
            "version": 1,
            "gate": windows(old["windows"]),
            "gate_threshold": old["plain_below"],
            "network": old["network"],
            "tile_px": old["tile_px"],
            "fine_tuning": document["fine_tuning"],
        }
    else:
        predictor = windows(old)
    return {**document, "predictor": predictor}
