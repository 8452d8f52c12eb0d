"""A user's sheet or vector file, given as a path or as a table in memory."""

import hashlib
import os
from pathlib import Path
from typing import TypeAlias

import pandas as pd

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def name_of(source: Source) -> str:
    """For messages."""
    return f"The {type(source).__name__}" if isinstance(source, pd.DataFrame) else os.fspath(source)


def identity_of(source: Source) -> str:
    """What tells one input from another: a file's place, so that it may be edited, or a table's content."""
    if isinstance(source, pd.DataFrame):
        return hashlib.sha256(source.to_csv().encode()).hexdigest()
    return str(Path(source).resolve())
