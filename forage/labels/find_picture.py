"""Which picture a label file belongs to. Labels never land on another flight's picture unasked."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from forage.classes import name_key
from forage.errors import LabelError
from forage.geo.grid import Grid
from forage.labels.annotations import Chip, Labels
from forage.raster.datasets import PICTURE_SUFFIXES
from forage.raster.picture import Picture
from forage.raster.reader import PictureLike, PictureOptions
from forage.safe_read import local_path

log = logging.getLogger(__name__)


def picture_name(written: str) -> str:
    """A picture's name without folders or suffix. Other dots are part of the name."""
    name = local_path(written, Path()).name
    stem, dot, suffix = name.rpartition(".")
    return stem if (dot + suffix).lower() in PICTURE_SUFFIXES else name


@dataclass(frozen=True)
class PictureFinder:
    """Finds pictures for labels.

    Attributes
    ----------
    options
        How the user wants pictures opened.
    image
        The picture that the user named.
    folder
        A folder of pictures that the user named.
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
    _listings: dict[Path, dict[str, list[Path]]] = field(default_factory=dict)

    def open(self, source: PictureLike) -> Picture:
        """A chip already has its mosaic's red, green and blue, whichever bands those were."""
        is_chip = isinstance(source, str | os.PathLike) and Chip.of(Path(source))
        return (replace(self.options, bands=None) if is_chip else self.options).open(source)

    def by_name(self, name: str, guesses: Iterable[Path]) -> Labels | None:
        """Empty labels on the picture that a file names, looked for at `guesses` and where the user said."""
        guesses = [*([self.folder / name] if self.folder else []), *guesses]
        if self.image and self.sole:
            # The picture that a user names beside a chip's labels is its mosaic.
            chips = (guess for guess in guesses if Chip.of(guess))
            return self.on(self.open(next(chips, self.image)))
        if path := next(filter(None, map(self._existing, guesses)), None):
            is_image = self.image and self.image.path and self.image.path.samefile(path)
            return self.on(self.image if self.image and is_image else self.open(path))
        if self.image and name_key(self.image.name) == name_key(name):
            return self.on(self.image)
        known = self._grid_names.get(name_key(name))
        return None if known is None else Labels(known, self.grids[known])

    @cached_property
    def _grid_names(self) -> dict[str, str]:
        return {name_key(name): name for name in reversed(list(self.grids))}

    def given(self) -> Labels | None:
        """Empty labels on the one picture or grid that the user gave."""
        if self.image:
            return self.on(self.image)
        return Labels(*next(iter(self.grids.items()))) if len(self.grids) == 1 else None

    def for_stray(self, file: Path, name: str) -> Labels | None:
        """Empty labels for a file whose picture was not found by `name`, but may have been renamed."""
        renamed = self.by_name(file.stem, []) if file.stem != name else None
        if renamed is None and self.sole and (renamed := self.given()):
            log.warning(
                "%s was drawn on %r, which is taken to be %r under another name.", file, name, renamed.name
            )
        return renamed

    def for_unnamed(self, file: str) -> Labels:
        """Empty labels for a file that doesn't say which picture it belongs to."""
        path = Path(file)
        if found := self.given() or self.by_name(path.stem, [path.with_suffix("")]):
            return found
        raise LabelError(
            f"{file} doesn't say which mosaic it belongs to, and labels hold for one flight only. "
            "Name the mosaic with --image, or list both in a flight sheet."
        )

    def for_rows(self, file: str, written: Sequence[str]) -> list[tuple[Labels | None, str, list[int]]]:
        """Split a table by its column of mosaics, which may be all empty.

        For each mosaic wanted, gives its empty labels (None if it isn't at hand), its name and its rows.
        """
        rows: dict[str, list[int]] = {}
        for index, text in enumerate(written):
            rows.setdefault(text, []).append(index)
        if set(rows) == {""}:
            found = self.for_unnamed(file)
            return [(found, found.name, rows[""])]
        if "" in rows:
            raise LabelError(f"{file}: only some rows say which mosaic they belong to. Fill it in on all.")
        paths = {text: local_path(text, Path(file).parent) for text in rows}
        if (asked := self.given()) is None:
            names = {text: picture_name(text) for text in rows}
            guesses = {text: [paths[text], Path(file).parent / paths[text].name] for text in rows}
            return [(self.by_name(names[text], guesses[text]), names[text], rows[text]) for text in rows]

        own = [text for text in rows if self._means(text, paths[text], asked)]
        if len(rows) == 1 and self.sole and self.image:
            own = list(rows)
        if len({paths[text].parent for text in own}) != 1:
            raise LabelError(
                f"{file} has rows for {', '.join(rows)}, but {'it is unclear which are' if own else 'none'} "
                f"for {asked.name}. Labels hold for one flight only: give the mosaic that they name."
            )
        chosen = sorted(index for text in own for index in rows[text])
        if others := [text for text in rows if text not in own]:
            left_out = len(written) - len(chosen)
            log.warning(
                "%s: rows for other mosaics (%s) are left out: %d.", file, ", ".join(others), left_out
            )
        return [(asked, asked.name, chosen)]

    def _means(self, written: str, path: Path, labels: Labels) -> bool:
        """Whether a name in a table is this picture. Flights often share a name, so a whole path decides."""
        if path.name != written and labels.picture and (there := self._existing(path)):
            return self.open(there).fingerprint == labels.picture.fingerprint
        return name_key(picture_name(written)) == name_key(labels.name)

    @staticmethod
    def on(picture: Picture) -> Labels:
        chip = Chip.of(picture.path) if picture.path else None
        if chip is None:
            return Labels(picture.name, picture.grid, picture)
        picture = chip.placed(picture)
        return Labels(picture.name, picture.grid, picture, chip=chip, site=chip.site, date=chip.date)

    def _existing(self, guess: Path) -> Path | None:
        """The picture at `guess`, whatever its letter case, or else its namesake with another suffix."""
        if guess.parent not in self._listings:
            listing = self._listings[guess.parent] = {}
            with suppress(OSError):  # a path from another computer may be missing, forbidden or impossible
                for path in pictures_in(guess.parent):
                    listing.setdefault(path.stem.casefold(), []).append(path)
        found = self._listings[guess.parent].get(picture_name(guess.name).casefold(), [])
        found = [path for path in found if path.name.casefold() == guess.name.casefold()] or found
        found = [path for path in found if path.name == guess.name] or found
        if len(found) > 1:
            raise LabelError(
                f"{' and '.join(map(str, found))} share a name. Say which was labelled with --image."
            )
        return found[0] if found else None


def files_in(folder: Path) -> list[Path]:
    """A folder's files and folders in order, without those that systems and tools hide there."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$", "__MACOSX")))


def pictures_in(folder: Path) -> list[Path]:
    return [path for path in files_in(folder) if path.suffix.lower() in PICTURE_SUFFIXES]
