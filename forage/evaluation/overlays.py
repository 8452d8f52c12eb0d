"""A second pass over a pair, which draws the verdict on every pixel."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from itertools import repeat
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, UNKNOWN, Codes, look_up
from forage.evaluation.pairing import Pair
from forage.evaluation.report import ALL_SPECIES
from forage.evaluation.tally import Tally
from forage.figures import error_maps as overlay
from forage.figures.error_maps import COLOURS, PixelOutcome, Wording
from forage.figures.previews import PAPER, Image, paint, with_legend
from forage.geo.grid import Grid, holding_centres, within
from forage.mapping.species_map import PREVIEW_PX
from forage.outputs import distinct_names
from forage.parallel import Runner
from forage.progress import Advance
from forage.raster.picture import Picture
from forage.raster.pixels import Pixels
from forage.raster.writer import write_raster, writing_raster

_CLOSE_UP_PX, _CLOSE_UPS = 512, 6  # a block is a whole number of close-ups
_CLOSE_UPS_ABOVE_PX = 2 * PREVIEW_PX
_BY_STATES = np.zeros(256, np.uint8)
# By 3 * truth + judged, where a side is 0 without the species, 1 with it and 2 if it doesn't know.
_BY_STATES[:6] = [
    *(PixelOutcome.NEITHER, PixelOutcome.FALSE_POSITIVE, PixelOutcome.NO_DATA),
    *(PixelOutcome.FALSE_NEGATIVE, PixelOutcome.BOTH, PixelOutcome.NO_DATA),
]


def verdicts(truth: Codes, judged: Codes, species: int | None) -> Codes:
    """The `PixelOutcome` on each pixel, for one species' code or for all species."""
    codes = np.arange(256)
    states = (codes != GROUND if species is None else codes == species).astype(np.uint8)
    states[UNKNOWN] = 2
    result = look_up(_BY_STATES, look_up(3 * states, truth) + look_up(states, judged))
    if species is None:
        result[(result == PixelOutcome.BOTH.value) & (truth != judged)] = PixelOutcome.WRONG_SPECIES
    return result


class Overlays:
    """The overlays of one pair: for all species, and for each that either side has on it."""

    def __init__(self, pair: Pair, tally: Tally, wording: Wording) -> None:
        self.pair, self.wording, self.photo = pair, wording, pair.find_photo()
        self.caveat = " (includes ground that was trained on)" * (tally.trained_on.pixels > 0)
        everything = tally.everything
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
        overview = _Overview(self.pair.grid)
        self._write_rasters(paths, overview, run, threads, advance)
        photo = overview.photo_inside([piece.window for piece in self.pair.truth.pieces])
        for code in self.names:
            seen = verdicts(overview.truth, overview.judged, code)
            subject = "all species" if code is None else self.pair.classes[code]
            flat = self._png(paint(seen, COLOURS), subject, seen, overview.grid, blended=False)
            paths[self._file("overlay", code, "png")].write_bytes(flat)
            if self.photo:
                blended = overlay.blended(photo, seen)
                png = self._png(blended, subject, seen, overview.grid, blended=True)
                paths[self._file("blended", code, "png")].write_bytes(png)
                bands = blended.transpose(2, 0, 1)
                write_raster(paths[self._file("blended", code, "tif")], bands, overview.grid, photo=True)
        if self.has_close_ups:
            paths[self._close_ups_file].write_bytes(self._close_ups(overview.worst_tiles()))

    def _write_rasters(
        self, paths: Mapping[str, Path], overview: "_Overview", run: Runner, threads: int, advance: Advance
    ) -> None:
        pair = self.pair

        def read(block: Window, excerpt: Picture | None) -> tuple[Window, Codes, Codes]:
            truth, judged = pair.truth.read(block), pair.judged.read(block)
            overview.add(block, truth, judged, excerpt)
            return block, truth, judged

        excerpts = self.photo.excerpts(pair.blocks) if self.photo else repeat(None)
        tags = {
            "CLASS_NAMES": json.dumps(self.wording.verdicts),
            "SCORED": str(Path(pair.judged.files[0]).resolve()),
        }
        writing = partial(writing_raster, grid=pair.grid, tags=tags, colours=COLOURS, threads=threads)
        with ExitStack() as stack:
            writers = {
                code: stack.enter_context(writing(paths[self._file("overlay", code, "tif")]))
                for code in self.names
            }
            for block, truth, judged in run(
                partial(read, *each) for each in zip(pair.blocks, excerpts, strict=False)
            ):
                for code, write in writers.items():
                    write(verdicts(truth, judged, code), block)
                advance(block.width * block.height)

    def _close_ups(self, windows: list[Window]) -> bytes:
        seen = [
            verdicts(self.pair.truth.read(window), self.pair.judged.read(window), None) for window in windows
        ]
        tiles = [
            (f"from column {window.col_off}, row {window.row_off}", _drawn(each, self.photo, window))
            for window, each in zip(windows, seen, strict=True)
        ]
        sheet, everything = overlay.contact_sheet(tiles), np.concatenate(seen, axis=None)
        return self._png(sheet, "where they differ most", everything, self.pair.grid, bool(self.photo))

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


class _Overview:
    """What the pictures need, gathered as the blocks go by. Threads may add different blocks at once."""

    def __init__(self, full: Grid) -> None:
        self.grid, self._full = full.fitted(PREVIEW_PX), full
        self.truth, self.judged = np.full((2, *self.grid.shape), UNKNOWN, np.uint8)
        self._photo = np.zeros((*self.grid.shape, 3), np.uint8)
        self._errors: dict[Window, int] = {}
        self._rows, self._columns = (
            holding_centres(range(few), few, many)
            for few, many in zip(self.grid.shape, full.shape, strict=True)
        )

    def add(self, block: Window, truth: Codes, judged: Codes, photo: Picture | None) -> None:
        wrong = (truth != judged) & (np.maximum(truth, judged) != UNKNOWN)
        for tile in self._full.tiles_under(block, _CLOSE_UP_PX):
            self._errors[tile] = int(np.count_nonzero(wrong[within(tile, block)]))

        down, rows = _among(self._rows, block.row_off, block.height)
        across, columns = _among(self._columns, block.col_off, block.width)
        self.truth[down, across] = truth[rows][:, columns]
        self.judged[down, across] = judged[rows][:, columns]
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


def _drawn(seen: Codes, photo: Picture | None, window: Window) -> Image:
    return overlay.blended(photo.read(window).shown(PAPER), seen) if photo else paint(seen, COLOURS)
