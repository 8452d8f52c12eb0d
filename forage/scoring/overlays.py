"""A second pass over a pair, which draws the verdict on every pixel."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, UNKNOWN
from forage.figures import overlay
from forage.figures.legend import PAPER, Image, paint, with_legend
from forage.figures.overlay import COLOURS, Verdict, Wording
from forage.imagery import Grid, Picture, Pixels, within, write_raster, writing_raster
from forage.mapping.workers import Runner
from forage.outputs import safe_name
from forage.progress import Advance
from forage.scoring.report import ALL_SPECIES
from forage.scoring.sides import Codes, Pair, look_up
from forage.scoring.tally import Tally

_PICTURE_PX = 1600
_CLOSE_UP_PX, _CLOSE_UPS = 512, 6
_CLOSE_UPS_ABOVE_PX = 2 * _PICTURE_PX
_BY_STATES = np.zeros(256, np.uint8)
# By 3 * truth + judged, where a side is 0 without the species, 1 with it and 2 if it doesn't know.
_BY_STATES[:6] = [
    *(Verdict.NEITHER, Verdict.FALSE_POSITIVE, Verdict.NO_DATA),
    *(Verdict.FALSE_NEGATIVE, Verdict.BOTH, Verdict.NO_DATA),
]


def verdicts(truth: Codes, judged: Codes, species: int | None) -> Codes:
    """The `Verdict` on each pixel, for one species' code or for all species."""
    codes = np.arange(256)
    states = (codes != GROUND if species is None else codes == species).astype(np.uint8)
    states[UNKNOWN] = 2
    result = look_up(_BY_STATES, look_up(3 * states, truth) + look_up(states, judged))
    if species is None:
        result[(result == Verdict.BOTH.value) & (truth != judged)] = Verdict.WRONG_SPECIES
    return result


class Overlays:
    """The overlays of one pair: for all species, and for each that either side has on it."""

    def __init__(self, pair: Pair, tally: Tally, wording: Wording) -> None:
        self.pair, self.wording, self.photo = pair, wording, pair.find_photo()
        self.caveat = " (includes ground that was trained on)" * (tally.trained_on.pixels > 0)
        everything = tally.unseen + tally.trained_on
        present = [code for code, score in enumerate(everything.species.values(), 1) if score.iou is not None]
        names = distinct_names([ALL_SPECIES, *(pair.classes[code] for code in present)])
        self.names: dict[int | None, str] = dict(zip([None, *present], names, strict=True))
        self.has_close_ups = (
            max(pair.grid.shape) > _CLOSE_UPS_ABOVE_PX and int(everything.counts.trace()) < everything.pixels
        )

    @property
    def files(self) -> list[str]:
        styles = ("overlay", "blended") if self.photo else ("overlay",)
        files = [
            self._file(style, code, suffix)
            for code in self.names
            for style in styles
            for suffix in ("tif", "png")
        ]
        return files + [self._close_ups_file] * self.has_close_ups

    def write(self, paths: Mapping[str, Path], run: Runner, threads: int, advance: Advance) -> None:
        """Write each of `files` to its path in `paths`."""
        small = self.pair.grid.fitted(_PICTURE_PX)
        sampled, errors = self._write_rasters(paths, small, run, threads, advance)
        photo = _shown(self.photo.thumbnail(_PICTURE_PX)) if self.photo else None
        for code in self.names:
            seen = verdicts(*sampled, code)
            pictures = {"overlay": paint(seen, COLOURS)}
            if photo is not None:
                pictures["blended"] = overlay.blended(photo, seen)
                blended = pictures["blended"].transpose(2, 0, 1)
                write_raster(paths[self._file("blended", code, "tif")], blended, small, photo=True)
            subject = "all species" if code is None else self.pair.classes[code]
            for style, picture in pictures.items():
                png = self._png(picture, subject, seen, small, blended=style == "blended")
                paths[self._file(style, code, "png")].write_bytes(png)
        if self.has_close_ups:
            paths[self._close_ups_file].write_bytes(self._close_ups(errors))

    def _write_rasters(
        self, paths: Mapping[str, Path], small: Grid, run: Runner, threads: int, advance: Advance
    ) -> tuple[Codes, Counter[Window]]:
        """Also gives both sides sampled on `small`, and the number of errors in each close-up tile."""
        pair = self.pair
        sampled, errors = np.full((2, *small.shape), UNKNOWN, np.uint8), Counter[Window]()
        rows, columns = (
            ((np.arange(few) + 0.5) * many / few).astype(int)
            for few, many in zip(small.shape, pair.grid.shape, strict=True)
        )
        tags = {
            "CLASS_NAMES": json.dumps(self.wording.verdicts),
            "SCORED": str(Path(pair.judged.files[0]).resolve()),
        }
        with ExitStack() as stack:
            writing = partial(writing_raster, grid=pair.grid, tags=tags, colours=COLOURS, threads=threads)
            writers = {
                code: stack.enter_context(writing(paths[self._file("overlay", code, "tif")]))
                for code in self.names
            }
            for block, truth, judged in run(partial(self._read, block) for block in pair.blocks):
                for code, write in writers.items():
                    write(verdicts(truth, judged, code), block)
                (down, its_rows), (across, its_columns) = (
                    _among(rows, block.row_off, block.height),
                    _among(columns, block.col_off, block.width),
                )
                sampled[:, down, across] = [side[its_rows][:, its_columns] for side in (truth, judged)]
                if self.has_close_ups:
                    wrong = (truth != judged) & (np.maximum(truth, judged) != UNKNOWN)
                    for tile in pair.grid.tiles_under(block, _CLOSE_UP_PX):
                        errors[tile] += int(np.count_nonzero(wrong[within(tile, block)]))
                advance(block.width * block.height)
        return sampled, errors

    def _read(self, window: Window) -> tuple[Window, Codes, Codes]:
        return window, self.pair.truth.read(window), self.pair.judged.read(window)

    def _close_ups(self, errors: Counter[Window]) -> bytes:
        tiles, seen = [], []
        for window, _ in (+errors).most_common(_CLOSE_UPS):
            seen.append(verdicts(*self._read(window)[1:], None))
            tiles.append(
                (f"from column {window.col_off}, row {window.row_off}", _drawn(seen[-1], self.photo, window))
            )
        everything = np.concatenate(seen, axis=None)
        sheet = overlay.contact_sheet(tiles)
        return self._png(
            sheet, "where they differ most", everything, self.pair.grid, blended=bool(self.photo)
        )

    def _png(self, picture: Image, subject: str, seen: Codes, grid: Grid, blended: bool) -> bytes:
        return with_legend(
            picture,
            f"{self.pair.name}: {subject}{self.caveat}",
            overlay.legend(seen, self.wording, blended),
            gsd_m=grid.gsd_m,
            pixels_per_pixel=self.pair.grid.width / grid.width,
        )

    def _file(self, style: str, code: int | None, suffix: str) -> str:
        return f"{self.pair.name}.{style}.{self.names[code]}.{suffix}"

    @property
    def _close_ups_file(self) -> str:
        return f"{self.pair.name}.close-ups.png"


def distinct_names(texts: list[str]) -> list[str]:
    """File names for users' texts, which differ even where letter case doesn't count."""
    names: dict[str, str] = {}
    for text in texts:
        name, number = safe_name(text), 1
        while name.casefold() in names:
            name = f"{safe_name(text)}-{(number := number + 1)}"
        names[name.casefold()] = name
    return list(names.values())


def _among(samples: NDArray[np.int_], start: int, length: int) -> tuple[slice, NDArray[np.int_]]:
    """Which of the sorted `samples` fall in a span, and where in it."""
    chosen = slice(*np.searchsorted(samples, [start, start + length]))
    return chosen, samples[chosen] - start


def _shown(pixels: Pixels) -> Image:
    photo = np.ascontiguousarray(pixels.rgb.transpose(1, 2, 0))
    photo[~pixels.valid] = PAPER
    return photo


def _drawn(seen: Codes, photo: Picture | None, window: Window) -> Image:
    return overlay.blended(_shown(photo.read(window)), seen) if photo else paint(seen, COLOURS)
