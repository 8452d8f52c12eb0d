"""What passes between `read_labels` and the readers of formats: options and files in, sources out."""

import datetime as dt
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from forage.errors import LabelError, UsageError
from forage.geo.vectors import split_layer
from forage.labels.annotations import Labels
from forage.labels.find_picture import PictureFinder
from forage.raster.picture import Picture
from forage.raster.reader import PictureLike, PictureOptions
from forage.safe_read import read_json, read_xml
from forage.tables.schemas import SpeciesTable


@dataclass(frozen=True)
class LabelOptions:
    """How the user wants labels read. `read_labels` describes each field."""

    image: PictureLike | None = None
    unlabelled: str | None = None
    class_field: str | None = None
    class_names: Sequence[str] | None = None
    extent: Any = None
    species: Any = None
    site: str | None = None
    date: str | dt.date | None = None
    picture: PictureOptions = field(default_factory=PictureOptions)

    def __post_init__(self) -> None:
        if self.unlabelled not in (None, "ground", "ignore"):
            raise UsageError(f"unlabelled must be 'ground' or 'ignore', not {self.unlabelled!r}.")

    def given_folder(self) -> Path | None:
        """`image`, if it is a folder of pictures."""
        path = Path(self.image) if isinstance(self.image, str | os.PathLike) else None
        return path if path and path.is_dir() else None

    def given_picture(self) -> Picture | None:
        """`image`, opened, if it is one picture."""
        if self.image is None or self.given_folder():
            return None
        return PictureFinder(self.picture).open(self.image)


@dataclass(frozen=True)
class Context:
    """What a reader needs besides its file: the user's options, opened and parsed.

    Attributes
    ----------
    site, date
        Of the flight, where they are known.
    all_splits
        Whether a folder's validation and test splits are read too.
    """

    finder: PictureFinder
    species: SpeciesTable
    class_field: str | None = None
    class_names: Sequence[str] | None = None
    site: str | None = None
    date: str | None = None
    all_splits: bool = False


class LabelFile:
    """A file that may hold labels. It is parsed once, however many formats look into it."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.name = os.fspath(source)
        """As the user wrote it, which may include a layer."""
        self.path, _ = split_layer(source)
        self.suffix = self.path.suffix.lower()

    @cached_property
    def json(self) -> dict[str, Any]:
        """Empty unless the document is an object."""
        document = read_json(self.path, LabelError)
        return document if isinstance(document, dict) else {}

    @cached_property
    def xml(self) -> Element:
        return read_xml(self.path, LabelError)


class Kind(Enum):
    """Sources differ in what their blank pixels can mean."""

    DRAWN = auto()
    """On whole pictures, in a labelling tool."""
    GIS = auto()
    RASTER = auto()
    MARKED = auto()
    TRANSECTS = auto()
    CROPS = auto()


@dataclass
class LabelSource:
    """What one file or folder holds, with names as they were typed and blanks not yet decided.

    Attributes
    ----------
    drafts
        Files that are left out because nobody has checked them.
    lost
        Pictures that weren't found, and whose labels are left out.
    unread, held_out
        The files of a folder that gave no labels, and those in its validation and test splits.
    listed_names
        The classes that an export lists, whether or not any is drawn.
    rule
        The key in `classes.RULES` that the labeller follows, if it is recorded.
    """

    name: str
    kind: Kind
    pictures: list[Labels]
    drafts: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    unread: list[Path] = field(default_factory=list)
    held_out: list[Path] = field(default_factory=list)
    listed_names: set[str] = field(default_factory=set)
    rule: str | None = None


@dataclass(frozen=True)
class Format:
    """One kind of label file: how to know it, and how to read it.

    Attributes
    ----------
    recognises
        For a file that has one of the `suffixes`, whether its content is of this format.
    """

    suffixes: Collection[str]
    read: Callable[[LabelFile, Context], LabelSource]
    recognises: Callable[[LabelFile], bool] = lambda file: True

    def accepts(self, file: LabelFile) -> bool:
        return file.suffix in self.suffixes and self.recognises(file)
