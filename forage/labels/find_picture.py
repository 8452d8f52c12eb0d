"""Which picture a label file belongs to. What a file says of it is heeded, and a contradiction is refused."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain
from pathlib import Path

from rasterio.windows import Window

from forage.classes import name_key
from forage.errors import ImageError, LabelError
from forage.geo.grid import Grid
from forage.labels.annotations import Chip, Labels
from forage.outputs import absolute
from forage.raster.datasets import PICTURE_SUFFIXES
from forage.raster.identity import shows_the_same
from forage.raster.picture import Picture
from forage.raster.reader import PictureLike, PictureOptions
from forage.safe_read import local_path
from forage.tables.parse import as_text

log = logging.getLogger(__name__)

PICTURE_FOLDERS = ("images", "Images", "JPEGImages", "img", "imgs")
LABEL_FOLDERS = {"annotations", "labels", "masks", "segmentationclass"}
"""In lower case. Exports keep labels in one of these, and pictures in one of `PICTURE_FOLDERS` beside it."""
_MOST_HEEDED_FOLDERS = 8
_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9a-f]{32}")


def picture_name(written: str) -> str:
    """A picture's name without folders or suffix. Other dots are part of the name.

    >>> picture_name("flights/2024.06.03.TIF")
    '2024.06.03'
    """
    name = local_path(written, Path()).name
    stem, dot, suffix = name.rpartition(".")
    return stem if (dot + suffix).lower() in PICTURE_SUFFIXES else name


def files_in(folder: Path) -> list[Path]:
    """A folder's files and folders in order, without those that systems and tools hide there."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$", "__MACOSX")))


def likely_paths(file: Path, written: str, homes: Sequence[str], subfolder: str = "") -> Iterator[Path]:
    """Where a file may lie that `file` calls `written`, the likeliest first.

    A path's folders count for more than its bare name, since flights often share a name.

    Parameters
    ----------
    homes
        The folders in which exports keep such files, in a tree that mirrors the labels'.
    subfolder
        One that the label file names apart from the path.
    """
    *tails, name = _tails(local_path(written, Path()))
    inside = local_path(subfolder.lstrip("/\\"), Path())
    in_subfolder = [inside / name] if inside.parts else []
    here = absolute(file).parent
    tops = [here, *here.parents]
    yield local_path(written, file.parent)
    yield from (top / tail for tail in tails for top in tops)
    yield file.parent / name
    for top in tops:
        below = here.relative_to(top).parts
        endings = [*tails, *in_subfolder, Path(*below, name), Path(*below[1:], name)]
        if below and below[0].lower() in LABEL_FOLDERS:
            endings.append(name)
        yield from (top / home / ending for ending in endings for home in homes)
        yield from (top / ending for ending in in_subfolder)


def _tails(path: Path) -> list[Path]:
    """The endings of a path, from the longest to its bare name."""
    parts = [part for part in path.parts if part not in ("..", path.anchor)][-_MOST_HEEDED_FOLDERS:]
    return [Path(*parts[start:]) for start in range(len(parts))] or [Path()]


def _are_one(first: Picture, second: Picture, plants: Sequence[Window] = ()) -> bool:
    """Whether two pictures are the same, perhaps in different formats."""
    whole = second.grid.whole
    return first.fingerprint == second.fingerprint or (
        first.grid.whole == whole and shows_the_same(first, second, whole, plants)
    )


@dataclass(frozen=True)
class PictureFinder:
    """Finds pictures for labels, and gives empty `Labels` on them.

    Attributes
    ----------
    image, folder
        The picture, or the folder of pictures, that the user named.
    grids
        By name, the grids of pictures that may not be at hand.
    sole
        Whether the file being read is the run's only source, so that `image` must be meant for it.
    """

    options: PictureOptions
    image: Picture | None = None
    folder: Path | None = None
    grids: Mapping[str, Grid] = field(default_factory=dict)
    sole: bool = False
    _folders: dict[Path, list[Path]] = field(default_factory=dict)
    _listings: dict[Path, dict[str, list[Path]]] = field(default_factory=dict)
    _class_lists: dict[tuple[Path, tuple[str, ...]], Path | None] = field(default_factory=dict)

    def open(self, source: PictureLike) -> Picture:
        """A chip already has its mosaic's red, green and blue, whichever bands those were."""
        is_chip = isinstance(source, str | os.PathLike) and Chip.of(Path(source))
        return (replace(self.options, bands=None) if is_chip else self.options).open(source)

    def given(self) -> Labels | None:
        """On the one picture or grid that the user gave."""
        if self.image:
            return _on(self.image)
        return Labels(*next(iter(self.grids.items()))) if len(self.grids) == 1 else None

    def named(self, file: Path, written: str, subfolder: str = "") -> Labels | None:
        """On the picture that `file` calls `written`, if it or its grid is at hand."""
        path = self._path(file, written, subfolder)
        return self._at(path) if path else self._by_name(picture_name(written))

    def all_named(self, file: Path, written: Iterable[str], subfolder: str = "") -> dict[str, Labels | None]:
        """As `named`. Namesakes from different folders must not all fall back on one picture."""
        found = {text: self.named(file, text, subfolder) for text in written}
        first_with: dict[Path | None, str] = {}
        for text, labels in found.items():
            if labels and labels.picture and local_path(text, Path()).parent.name:
                first = first_with.setdefault(labels.picture.path, text)
                if local_path(first, Path()).parent.name != local_path(text, Path()).parent.name:
                    raise LabelError(
                        f"{file} lists {first} and {text}, but only {labels.picture} was found. "
                        "Put each picture in the folder that it names."
                    )
        return found

    def for_file(
        self, file: Path, written: str, subfolder: str = "", plants: Sequence[Window] = ()
    ) -> Labels | None:
        """For the label file of one picture, which it calls `written` or is named after."""
        paths = self._claimed_paths(file, written, subfolder)
        name = picture_name(written) or picture_name(file.stem)
        # The picture that a user names beside a chip's labels is its mosaic.
        if self.image and self.sole and not any(map(Chip.of, paths)):
            is_stated = picture_name(written) and file.suffix.lower() not in PICTURE_SUFFIXES
            self._check_image(file, name if is_stated else None, paths, plants)
            return _on(self.image)
        if len(paths) > 1 and len(both := self._opened(paths)) > 1 and not _are_one(both[1], both[0], plants):
            raise LabelError(
                f"{file} says that it was drawn on {paths[0]}, but is named after {paths[1]}. "
                "Correct the picture's name inside it, or rename it."
            )
        if paths:
            return self._at(paths[0])
        found = self._by_name(name) or self._by_name(file.stem)
        if found is None and self.sole and (found := self.given()):
            _warn_of_renaming(file, name, found.name)
        return found

    def for_embedded(self, file: Path, written: str, data: bytes, plants: Sequence[Window]) -> Labels:
        """For a file that holds its picture. The same on disk is preferred, for its georeferencing."""
        paths = self._claimed_paths(file, written)
        name = picture_name(written) or picture_name(file.stem)
        is_chip = any(map(Chip.of, paths))
        options = replace(self.options, bands=None) if is_chip else self.options
        try:
            embedded = replace(options.open(data), name=name)
        except ImageError as cause:
            raise LabelError(f"{file}: {cause}") from None
        if self.image and self.sole and not is_chip:
            if self.image.path and not _are_one(embedded, self.image, plants):
                raise LabelError(
                    f"{file} holds the picture that it was drawn on, and {self.image} is another. "
                    "Labels hold for one flight only: leave out --image."
                )
            return _on(self.image)
        for labels in chain(map(self._at, paths), [self._by_name(name)]):
            if labels and labels.picture and _are_one(embedded, labels.picture, plants):
                return labels
        return _on(embedded)

    def for_rows(self, file: str, written: Sequence[str]) -> list[tuple[Labels | None, str, list[int]]]:
        """Split a table by its column of mosaics, which may be all empty.

        For each mosaic wanted, gives its empty labels (None if it isn't at hand), its name and its rows.
        """
        path = Path(file)
        rows: dict[str, list[int]] = {}
        for index, text in enumerate(written):
            rows.setdefault(text, []).append(index)
        asked = self.given()
        if set(rows) == {""}:
            if found := asked or self.named(path, path.stem):
                return [(found, found.name, rows[""])]
            raise LabelError(
                f"{file} doesn't say which mosaic it belongs to, and labels hold for one flight only. "
                "Name the mosaic with --image, or list both in a flight sheet."
            )
        if "" in rows:
            raise LabelError(f"{file}: only some rows say which mosaic they belong to. Fill it in on all.")
        if asked is None:
            named = self.all_named(path, rows)
            return [(named[text], picture_name(text), rows[text]) for text in rows]
        if len(rows) == 1 and self.sole and self.image:
            (text,) = rows
            self._check_image(path, picture_name(text), list(filter(None, [self._path(path, text)])), ())
            return [(asked, asked.name, rows[text])]

        own = [text for text in rows if self._means(path, text, asked)]
        if len({local_path(text, path.parent).parent for text in own}) != 1:
            which = "it is unclear which are" if own else "none"
            raise LabelError(
                f"{file} has rows for {some_of(rows)}, but {which} for {asked.name}. "
                "Labels hold for one flight only: give the mosaic that they name."
            )
        chosen = sorted(index for text in own for index in rows[text])
        if others := [text for text in rows if text not in own]:
            left_out = len(written) - len(chosen)
            log.warning("%s: rows for other mosaics (%s) are left out: %d.", file, some_of(others), left_out)
        return [(asked, asked.name, chosen)]

    def mosaics_among(self, file: str, *columns: list[str]) -> list[str]:
        """Of a table's columns that may hold anything, the first that names mosaics, or else an empty one."""
        return next(
            (each for each in columns if self._names_mosaics(Path(file), each)), [""] * len(columns[0])
        )

    def _names_mosaics(self, file: Path, written: list[str]) -> bool:
        """Whether they include a TIFF or the given mosaic, or lead to one that is georeferenced."""
        if not (written and all(written)):
            return False
        given = self.given()
        if any(
            text.lower().endswith((".tif", ".tiff"))
            or (given and name_key(picture_name(text)) == name_key(given.name))
            for text in set(written)
        ):
            return True
        if len(set(written)) == len(written) > 1:  # A photo for each plant.
            return False
        with suppress(ImageError):
            return (found := self.named(file, written[0])) is not None and found.grid.is_georeferenced
        return False

    def class_list(
        self, file: Path, patterns: tuple[str, ...], suits: Callable[[Path], bool] = bool
    ) -> Path | None:
        """The nearest match beside `file` or above it, as far up as exports keep their list of classes."""
        if (file.parent, patterns) not in self._class_lists:
            above = absolute(file).parents
            depth = next(
                (depth for depth, folder in enumerate(above) if folder.name.lower() in LABEL_FOLDERS), 0
            )
            matches = (
                path
                for folder in above[: depth + 3]
                for pattern in patterns
                for path in self._files(folder)
                if fnmatchcase(path.name.lower(), pattern) and path.is_file() and suits(path)
            )
            self._class_lists[file.parent, patterns] = next(matches, None)
        return self._class_lists[file.parent, patterns]

    def _means(self, file: Path, written: str, labels: Labels) -> bool:
        """Whether a name in a table is this picture. Where that name leads to a file, the file decides."""
        has_its_name = name_key(picture_name(written)) == name_key(labels.name)
        has_folders = local_path(written, Path()).name != written
        if labels.picture and (has_its_name or has_folders) and (there := self._path(file, written)):
            return _are_one(self.open(there), labels.picture)
        return has_its_name

    def _opened(self, paths: list[Path]) -> list[Picture]:
        """Those that are pictures in colour. A mask that was exported beside its labels is no rival."""
        pictures = []
        for path in paths:
            with suppress(ImageError):
                pictures.append(self.open(path))
        return pictures

    def _check_image(self, file: Path, name: str | None, paths: list[Path], plants: Sequence[Window]) -> None:
        """Refuse the user's picture if the file was drawn on one of `paths`, and that is another."""
        if not (self.image and self.image.path):  # An array has no name to contradict.
            return
        if name and not paths and name_key(self.image.name) not in (name_key(name), name_key(file.stem)):
            _warn_of_renaming(file, name, self.image.name)
        claimed = self._opened(paths)
        if claimed and not any(_are_one(picture, self.image, plants) for picture in claimed):
            raise LabelError(
                f"{file} was drawn on {claimed[0]}, and {self.image} is another picture. Labels hold for one "
                "flight only: leave out --image or, if both show one flight, move the first elsewhere."
            )

    def _claimed_paths(self, file: Path, written: str, subfolder: str = "") -> list[Path]:
        """The picture that a file names, and the one that it is named after."""
        names = [written] if picture_name(written) else []
        if picture_name(written).casefold() != picture_name(file.stem).casefold():
            names.append(file.stem)
        return [path for name in names if (path := self._path(file, name, subfolder))]

    def _path(self, file: Path, written: str, subfolder: str = "") -> Path | None:
        guesses: Iterable[Path] = likely_paths(file, written, PICTURE_FOLDERS, subfolder)
        if folder := self.folder:
            *tails, name = _tails(local_path(written, Path()))
            mirrored = _tails(absolute(file).parent / name)
            guesses = chain((folder / tail for tail in (*tails, *mirrored)), guesses)
        found = (path for guess in guesses if (path := self._existing(guess, file)))
        return next(found, None)

    def _existing(self, guess: Path, file: Path) -> Path | None:
        """The picture at `guess`, whatever its letter case, or else its namesake with another suffix."""
        if guess.parent not in self._listings:
            listing = self._listings[guess.parent] = {}
            for path in self._files(guess.parent):
                if path.suffix.lower() in PICTURE_SUFFIXES:
                    listing.setdefault(as_text(path.stem).casefold(), []).append(path)
        found = self._listings[guess.parent].get(as_text(picture_name(guess.name)).casefold(), [])
        # A class raster isn't its own picture.
        found = [path for path in found if path.name != file.name or absolute(path) != absolute(file)]
        found = [path for path in found if path.name.casefold() == guess.name.casefold()] or found
        found = [path for path in found if path.name == guess.name] or found
        if len(found) > 1:
            raise LabelError(
                f"{' and '.join(map(str, found))} share a name. Say which was labelled with --image."
            )
        return found[0] if found else None

    def _files(self, folder: Path) -> list[Path]:
        if folder not in self._folders:
            try:
                self._folders[folder] = files_in(folder)
            except OSError:  # A path from another computer may be missing, forbidden or impossible.
                self._folders[folder] = []
        return self._folders[folder]

    def _at(self, path: Path) -> Labels:
        is_image = self.image and self.image.path and self.image.path.samefile(path)
        return _on(self.image if self.image and is_image else self.open(path))

    def _by_name(self, name: str) -> Labels | None:
        if self.image and name_key(self.image.name) == name_key(name):
            return _on(self.image)
        known = self._grid_names.get(name_key(name))
        return None if known is None else Labels(known, self.grids[known])

    @cached_property
    def _grid_names(self) -> dict[str, str]:
        return {name_key(name): name for name in reversed(list(self.grids))}


def _on(picture: Picture) -> Labels:
    chip = Chip.of(picture.path) if picture.path else None
    if chip is None:
        # Copies of one photo must share a fold, or each would be validated on what another taught.
        copy = _ROBOFLOW_COPY.fullmatch(picture.name)
        return Labels(picture.name, picture.grid, picture, group=copy[1] if copy else None)
    picture = chip.placed(picture)
    return Labels(picture.name, picture.grid, picture, chip=chip, site=chip.site, date=chip.date)


def _warn_of_renaming(file: Path, written: str, given: str) -> None:
    log.warning("%s was drawn on %r, which is taken to be %r under another name.", file, written, given)


def some_of(names: Iterable[object]) -> str:
    """The first few, for a message."""
    listed = list(map(str, names))
    return ", ".join(listed[:5]) + (f" and {len(listed) - 5:,} more" if len(listed) > 5 else "")
