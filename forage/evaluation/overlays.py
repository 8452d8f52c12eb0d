"""A second pass over a pair, which draws the outcome on every pixel."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, UNKNOWN, Codes, look_up
from forage.evaluation.pairing import Pair
from forage.evaluation.report import ALL_SPECIES
from forage.evaluation.tally import Tally
from forage.figures import error_maps
from forage.figures.error_maps import COLOURS, PixelOutcome, Wording
from forage.figures.previews import PAPER, Image, paint, with_legend
from forage.geo.grid import Grid, nearest_pixels, within
from forage.mapping.species_map import PREVIEW_PX
from forage.outputs import distinct_names
from forage.parallel import Runner
from forage.progress import Advance
from forage.raster.picture import Picture
from forage.raster.pixels import Pixels
from forage.raster.writer import write_raster, writing_raster

_CLOSE_UP_PX = 512  # A block is a whole number of close-ups.
_CLOSE_UPS = 6
_CLOSE_UPS_ABOVE_PX = 2 * PREVIEW_PX
_BY_STATES = np.zeros(256, np.uint8)
# By 3 * reference + predicted, where a side is 0 without the species, 1 with it and 2 if it doesn't know.
_BY_STATES[:6] = [
    *(PixelOutcome.NEITHER, PixelOutcome.FALSE_POSITIVE, PixelOutcome.NO_DATA),
    *(PixelOutcome.FALSE_NEGATIVE, PixelOutcome.BOTH, PixelOutcome.NO_DATA),
]


def pixel_outcomes(reference: Codes, predicted: Codes, species: int | None) -> Codes:
    """The `PixelOutcome` on each pixel, for one species' code or for all species."""
    codes = np.arange(256)
    states = (codes != GROUND if species is None else codes == species).astype(np.uint8)
    states[UNKNOWN] = 2
    result = look_up(_BY_STATES, look_up(3 * states, reference) + look_up(states, predicted))
    if species is None:
        result[(result == PixelOutcome.BOTH.value) & (reference != predicted)] = PixelOutcome.WRONG_SPECIES
    return result


class Overlays:
    """The overlays of one pair: for all species, and for each that either side has on it."""

    def __init__(self, pair: Pair, tally: Tally, wording: Wording) -> None:
        self.pair = pair
        self.wording = wording
        self.photo = pair.photo
        self.caveat = " (includes places that were trained on)" if tally.trained_on.pixels else ""
        everything = tally.everything
        present = [code for code, score in enumerate(everything.species.values(), 1) if score.iou is not None]
        names = distinct_names([ALL_SPECIES, *(pair.classes.names[code] for code in present)])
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
        return [*files, self._close_ups_file] if self.has_close_ups else files

    def write(self, paths: Mapping[str, Path], run: Runner[Any], threads: int, advance: Advance) -> None:
        """Write each of `files` to its path in `paths`."""
        overview = _Overview(self.pair.grid)
        self._write_rasters(paths, overview, run, threads, advance)
        photo = overview.photo_inside([part.window for part in self.pair.reference.parts])
        for code in self.names:
            outcomes = pixel_outcomes(overview.reference, overview.predicted, code)
            title = "all species" if code is None else self.pair.classes.names[code]
            flat = self._png(paint(outcomes, COLOURS), title, outcomes, overview.grid, blended=False)
            paths[self._file("overlay", code, "png")].write_bytes(flat)
            if self.photo:
                blended = error_maps.blended(photo, outcomes)
                png = self._png(blended, title, outcomes, overview.grid, blended=True)
                paths[self._file("blended", code, "png")].write_bytes(png)
                bands = blended.transpose(2, 0, 1)
                write_raster(paths[self._file("blended", code, "tif")], bands, overview.grid, photo=True)
        if self.has_close_ups:
            paths[self._close_ups_file].write_bytes(self._close_ups(overview.worst_tiles()))

    def _write_rasters(
        self,
        paths: Mapping[str, Path],
        overview: "_Overview",
        run: Runner[Any],
        threads: int,
        advance: Advance,
    ) -> None:
        pair = self.pair

        def read(block: Window, excerpt: Picture | None) -> tuple[Window, Codes, Codes]:
            reference, predicted = pair.read(block)
            overview.add(block, reference, predicted, excerpt)
            return block, reference, predicted

        excerpts = self.photo.excerpts(pair.blocks) if self.photo else repeat(None)
        tags = {
            "CLASS_NAMES": json.dumps(self.wording.outcomes),
            "SCORED": str(Path(pair.predicted.files[0]).resolve()),
        }
        writing = partial(writing_raster, grid=pair.grid, colours=COLOURS, threads=threads)
        with ExitStack() as stack:
            writers = {}
            for code in self.names:
                own = tags | {"SPECIES": ALL_SPECIES if code is None else pair.classes.names[code]}
                writers[code] = stack.enter_context(
                    writing(paths[self._file("overlay", code, "tif")], tags=own)
                )
            for block, reference, predicted in run(
                partial(read, *each) for each in zip(pair.blocks, excerpts, strict=False)
            ):
                for code, write in writers.items():
                    write(pixel_outcomes(reference, predicted, code), block)
                advance(block.width * block.height)

    def _close_ups(self, windows: list[Window]) -> bytes:
        outcomes = [pixel_outcomes(*self.pair.read(window), None) for window in windows]
        tiles = [
            (f"from column {window.col_off}, row {window.row_off}", _drawn(each, self.photo, window))
            for window, each in zip(windows, outcomes, strict=True)
        ]
        sheet, everything = error_maps.contact_sheet(tiles), np.concatenate(outcomes, axis=None)
        return self._png(sheet, "where they differ most", everything, self.pair.grid, bool(self.photo))

    def _png(self, picture: Image, title: str, outcomes: Codes, grid: Grid, blended: bool) -> bytes:
        return with_legend(
            picture,
            f"{self.pair.name}: {title}{self.caveat}",
            error_maps.legend(outcomes, self.wording, blended),
            gsd_m=grid.gsd_m,
            pixels_per_pixel=self.pair.grid.width / grid.width,
        )

    def _file(self, style: str, code: int | None, suffix: str) -> str:
        return f"{self.pair.name}.{style}.{self.names[code]}.{suffix}"

    @property
    def _close_ups_file(self) -> str:
        return f"{self.pair.name}.close-ups.png"


class _Overview:
    """What the pictures need, gathered as the blocks go by. Threads may add different blocks at once."""

    def __init__(self, full: Grid) -> None:
        self.grid = full.fitted(PREVIEW_PX)
        self._full = full
        self.reference, self.predicted = np.full((2, *self.grid.shape), UNKNOWN, np.uint8)
        self._photo = np.zeros((*self.grid.shape, 3), np.uint8)
        self._errors: dict[Window, int] = {}
        self._rows, self._columns = nearest_pixels(self.grid.whole, self.grid, full)

    def add(self, block: Window, reference: Codes, predicted: Codes, photo: Picture | None) -> None:
        wrong = (reference != predicted) & (np.maximum(reference, predicted) != UNKNOWN)
        for tile in self._full.tiles_under(block, _CLOSE_UP_PX):
            self._errors[tile] = int(np.count_nonzero(wrong[within(tile, block)]))

        down, rows = _among(self._rows, block.row_off, block.height)
        across, columns = _among(self._columns, block.col_off, block.width)
        self.reference[down, across] = reference[rows][:, columns]
        self.predicted[down, across] = predicted[rows][:, columns]
        if photo and rows.size and columns.size:
            # Averaging a few pixels each way looks the same as averaging them all.
            step = max(1, self._full.width // self.grid.width // 3)
            rgb, valid = photo.read(block)
            thinned = Pixels(rgb[:, ::step, ::step], valid[::step, ::step]).shown(PAPER)
            self._photo[down, across] = cv2.resize(
                thinned, (columns.size, rows.size), interpolation=cv2.INTER_AREA
            )

    def photo_inside(self, windows: list[Window]) -> Image:
        """Grey outside the labelled pictures, so that the blocks that were read around chips don't show."""
        photo = np.full_like(self._photo, COLOURS[PixelOutcome.UNLABELLED])
        for window in windows:
            down, _ = _among(self._rows, window.row_off, window.height)
            across, _ = _among(self._columns, window.col_off, window.width)
            photo[down, across] = self._photo[down, across]
        return photo

    def worst_tiles(self) -> list[Window]:
        tiles = (tile for tile, errors in self._errors.items() if errors)
        return sorted(tiles, key=lambda tile: (-self._errors[tile], tile.row_off, tile.col_off))[:_CLOSE_UPS]


def _among(samples: NDArray[np.int_], start: int, length: int) -> tuple[slice, NDArray[np.int_]]:
    """Which of the sorted `samples` fall in a span, and where in it."""
    chosen = slice(*np.searchsorted(samples, [start, start + length]))
    return chosen, samples[chosen] - start


def _drawn(outcomes: Codes, photo: Picture | None, window: Window) -> Image:
    return (
        error_maps.blended(photo.read(window).shown(PAPER), outcomes) if photo else paint(outcomes, COLOURS)
    )
