"""A second pass over a pair, which draws the outcome of every pixel and every bloom."""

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

from forage.classes import GROUND, UNKNOWN, Codes, Colour, look_up
from forage.evaluation.base import ALL_SPECIES
from forage.evaluation.counts import FOUND
from forage.evaluation.pairing import MapSide, Pair
from forage.evaluation.tally import Tally
from forage.figures import error_maps
from forage.figures.error_maps import COLOURS, PixelOutcome, Wording
from forage.figures.previews import PAPER, Image, paint, with_legend
from forage.geo.grid import Grid, bounds_of, nearest_pixels, regrid, shape_of, within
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
_SPARSE_BELOW = 0.25
_QUICK_TO_SHOW_PX = 4_000_000
"""A GIS needs no overviews of a raster up to this size."""
_NO_CODES = np.empty((0, 0), np.uint8)
_ABSENT, _PRESENT, _UNSAID = range(3)
_BY_STATES = np.zeros(256, np.uint8)
"""The outcome at ``3 * reference + predicted``. Where the reference doesn't say, it is unlabelled."""
_BY_STATES[:3] = PixelOutcome.NEITHER, PixelOutcome.FALSE_POSITIVE, PixelOutcome.NO_DATA
_BY_STATES[3:6] = PixelOutcome.FALSE_NEGATIVE, PixelOutcome.BOTH, PixelOutcome.NO_DATA


def pixel_outcomes(reference: Codes, predicted: Codes, species: int | None) -> Codes:
    """The `PixelOutcome` on each pixel, for one species' code or for all species."""
    codes = np.arange(256)
    is_present = codes != GROUND if species is None else codes == species
    states = np.where(is_present, _PRESENT, _ABSENT).astype(np.uint8)
    states[UNKNOWN] = _UNSAID
    result = look_up(_BY_STATES, look_up(3 * states, reference) + look_up(states, predicted))
    if species is None:
        result[(result == PixelOutcome.BOTH.value) & (reference != predicted)] = PixelOutcome.WRONG_SPECIES
    return result


class Overlays:
    """The overlays of one pair: for all species, and for each that either side has on it."""

    def __init__(self, pair: Pair, tally: Tally, wording: Wording, *, in_batch: bool) -> None:
        self.species_side_px = PREVIEW_PX // 2 if in_batch else PREVIEW_PX
        self.pair = pair
        self.wording = wording
        self.photo = pair.photo
        self.caveat = (
            " (includes places that were trained on)"
            if tally.trained_on.pixels or tally.blooms.totals[1].any()
            else ""
        )
        self.blooms = tally.blooms
        everything = tally.everything
        present = [code for code, score in enumerate(everything.species.values(), 1) if score.iou is not None]
        names = distinct_names([ALL_SPECIES, *(pair.classes.names[code] for code in present)])
        self.names: dict[int | None, str] = (
            dict(zip([None, *present], names, strict=True)) if pair.has_pixel_scores else {}
        )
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
        if self.has_close_ups:
            files.append(f"{self.pair.name}.close-ups.png")
        if len(self.blooms):
            files.append(f"{self.pair.name}.blooms.png")
            if max(self.pair.grid.shape) > PREVIEW_PX:
                files.append(f"{self.pair.name}.blooms.close-ups.png")
        return files

    def write(self, paths: Mapping[str, Path], run: Runner[Any], threads: int, advance: Advance) -> None:
        """Write each of `files` to its path in `paths`."""
        overview = _Overview(self.pair)
        self._write_rasters(paths, overview, run, threads, advance)
        photo = overview.photo_inside([part.window for part in self.pair.reference.parts])
        for code in self.names:
            self._write_pictures(paths, code, overview, photo)
        name = self.pair.name
        if self.has_close_ups:
            paths[f"{name}.close-ups.png"].write_bytes(self._close_ups(_worst(overview.errors)))
        if len(self.blooms):
            paths[f"{name}.blooms.png"].write_bytes(self._blooms_overview(photo, overview.grid))
            if max(self.pair.grid.shape) > PREVIEW_PX:
                paths[f"{name}.blooms.close-ups.png"].write_bytes(self._bloom_close_ups())

    def _write_pictures(
        self, paths: Mapping[str, Path], code: int | None, overview: "_Overview", photo: Image
    ) -> None:
        outcomes = pixel_outcomes(overview.reference, overview.predicted, code)
        title = "all species" if code is None else self.pair.classes.names[code]
        grid = overview.grid
        if code is not None and max(grid.shape) > self.species_side_px:
            grid = overview.grid.fitted(self.species_side_px)
            outcomes = regrid(outcomes, overview.grid.whole, overview.grid, grid.whole, grid)
            photo = np.asarray(cv2.resize(photo, (grid.width, grid.height), interpolation=cv2.INTER_AREA))
        legend = partial(error_maps.legend, outcomes, self.wording)
        flat = self._png(paint(outcomes, COLOURS), title, legend(blended=False), grid)
        paths[self._file("overlay", code, "png")].write_bytes(flat)
        if self.photo:
            blended = error_maps.blended(photo, outcomes)
            paths[self._file("blended", code, "png")].write_bytes(
                self._png(blended, title, legend(blended=True), grid)
            )
            write_raster(
                paths[self._file("blended", code, "tif")],
                blended.transpose(2, 0, 1),
                grid,
                photo=True,
                sparse=True,
            )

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
            overview.add_photo(block, excerpt)
            if not self.names:
                return block, _NO_CODES, _NO_CODES
            reference, predicted = map(pair.without_marked, pair.read(block))
            overview.add_codes(block, reference, predicted)
            return block, reference, predicted

        excerpts = (
            self.photo.excerpts(pair.blocks) if self.photo and overview.stored is None else repeat(None)
        )
        tags = {"CLASS_NAMES": json.dumps(self.wording.outcomes)}
        if self.names and isinstance(pair.predicted, MapSide):
            tags["SCORED"] = pair.predicted.species_map.file_digest()
        pixels = pair.grid.width * pair.grid.height
        is_sparse = pixels <= _QUICK_TO_SHOW_PX or pair.block_pixels < _SPARSE_BELOW * pixels
        writing = partial(writing_raster, grid=pair.grid, colours=COLOURS, sparse=is_sparse, threads=threads)
        with ExitStack() as stack:
            writers = {}
            for code in self.names:
                species = {"SPECIES": ALL_SPECIES if code is None else pair.classes.names[code]}
                path = paths[self._file("overlay", code, "tif")]
                writers[code] = stack.enter_context(writing(path, tags=tags | species))
            for block, reference, predicted in run(
                partial(read, *each) for each in zip(pair.blocks, excerpts, strict=False)
            ):
                for code, write in writers.items():
                    write(pixel_outcomes(reference, predicted, code), block)
                advance(block.width * block.height)

    def _close_ups(self, windows: list[Window]) -> bytes:
        pair = self.pair
        outcomes = [
            pixel_outcomes(pair.without_marked(reference), pair.without_marked(predicted), None)
            for reference, predicted in map(pair.read, windows)
        ]
        drawn = [
            error_maps.blended(photo, each) if self.photo else paint(each, COLOURS)
            for photo, each in zip(self._photos(windows), outcomes, strict=True)
        ]
        legend = error_maps.legend(np.concatenate(outcomes, axis=None), self.wording, bool(self.photo))
        return self._png(_contact_sheet(windows, drawn), "where they differ most", legend, pair.grid)

    def _blooms_overview(self, photo: Image, grid: Grid) -> bytes:
        return self._png(self._with_blooms(photo, self.pair.grid.whole), "blooms", self._bloom_legend, grid)

    def _bloom_close_ups(self) -> bytes:
        """The squares with most errors or, if there are none, with most blooms."""
        grid = self.pair.grid
        all_found = self.blooms.totals[..., FOUND].sum() == len(self.blooms)
        counts = np.zeros(grid.coarsened(_CLOSE_UP_PX).shape, np.int64)
        for part in self.blooms.parts:
            pixels = np.array([part.places.rows, part.places.columns], int)
            np.add.at(counts, tuple(pixels[:, all_found | (part.outcomes != FOUND)] // _CLOSE_UP_PX), 1)
        windows = _worst(dict(zip(grid.windows(_CLOSE_UP_PX), counts.ravel().tolist(), strict=True)))
        drawn = list(map(self._with_blooms, self._photos(windows), windows))
        sheet = _contact_sheet(windows, drawn)
        return self._png(sheet, "blooms, where they differ most", self._bloom_legend, grid)

    def _with_blooms(self, photo: Image, window: Window) -> Image:
        """`photo` shows `window`, at any size."""
        down, across = np.divide(photo.shape[:2], shape_of(window))
        symbols = error_maps.BloomSymbols(photo, across)
        for part in self.blooms.parts:
            columns, rows = part.places.columns - window.col_off, part.places.rows - window.row_off
            symbols.add(columns * across, rows * down, part.outcomes)
        return symbols.drawn()

    @property
    def _bloom_legend(self) -> list[tuple[str, Colour]]:
        return error_maps.bloom_legend(self.blooms.totals.reshape(-1, 3).sum(axis=0), self.wording)

    def _photos(self, windows: list[Window]) -> list[Image]:
        """Grey without the picture. `windows` are in rows, so that a JPEG is decoded once."""
        if not self.photo:
            return [paint(np.zeros(shape_of(window), np.uint8), COLOURS) for window in windows]
        excerpts = zip(self.photo.excerpts(windows), windows, strict=True)
        return [excerpt.read(window).shown(PAPER) for excerpt, window in excerpts]

    def _png(self, picture: Image, title: str, legend: list[tuple[str, Colour]], grid: Grid) -> bytes:
        return with_legend(
            picture,
            f"{self.pair.name}: {title}{self.caveat}",
            legend,
            gsd_m=grid.gsd_m,
            pixels_per_pixel=self.pair.grid.width / grid.width,
        )

    def _file(self, style: str, code: int | None, suffix: str) -> str:
        return f"{self.pair.name}.{style}.{self.names[code]}.{suffix}"


class _Overview:
    """What the pictures need, gathered as the blocks go by. Threads may add different blocks at once."""

    def __init__(self, pair: Pair) -> None:
        full = pair.grid
        self.grid = full.fitted(PREVIEW_PX)
        self._full = full
        self.reference, self.predicted = np.full((2, *self.grid.shape), UNKNOWN, np.uint8)
        self._photo = np.full((*self.grid.shape, 3), COLOURS[PixelOutcome.UNLABELLED], np.uint8)
        self.errors: dict[Window, int] = {}
        self._rows, self._columns = nearest_pixels(self.grid.whole, self.grid, full)
        self.stored = _stored_overview(pair, self.grid)

    def add_codes(self, block: Window, reference: Codes, predicted: Codes) -> None:
        wrong = (reference != predicted) & (np.maximum(reference, predicted) != UNKNOWN)
        for tile in self._full.tiles_under(block, _CLOSE_UP_PX):
            self.errors[tile] = int(np.count_nonzero(wrong[within(tile, block)]))

        down, across, rows, columns = self._under(block)
        self.reference[down, across] = reference[rows][:, columns]
        self.predicted[down, across] = predicted[rows][:, columns]

    def add_photo(self, block: Window, photo: Picture | None) -> None:
        down, across, rows, columns = self._under(block)
        if self.stored is not None:
            self._photo[down, across] = self.stored[down, across]
        elif photo and rows.size and columns.size:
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
            down, across, *_ = self._under(window)
            photo[down, across] = self._photo[down, across]
        return photo

    def _under(self, window: Window) -> tuple[slice, slice, NDArray[np.int_], NDArray[np.int_]]:
        """The overview's rows and columns that fall in a window, and then where in it."""
        left, top, right, bottom = bounds_of(window)
        down = slice(*np.searchsorted(self._rows, [top, bottom]))
        across = slice(*np.searchsorted(self._columns, [left, right]))
        return down, across, self._rows[down] - top, self._columns[across] - left


def _stored_overview(pair: Pair, grid: Grid) -> Image | None:
    """The photo on `grid`, from its file's own overviews, if they have fewer pixels than the blocks."""
    stored = pair.photo and pair.photo.overview(pair.grid.width / grid.width)
    if not stored or stored.grid.width * stored.grid.height > pair.block_pixels:
        return None
    return np.asarray(cv2.resize(stored.thumbnail(PREVIEW_PX).shown(PAPER), (grid.width, grid.height)))


def _worst(errors: Mapping[Window, int]) -> list[Window]:
    """The squares with most errors, from the top down."""
    in_rows = sorted(filter(errors.get, errors), key=lambda square: (square.row_off, square.col_off))
    worst = set(sorted(in_rows, key=lambda square: -errors[square])[:_CLOSE_UPS])
    return [square for square in in_rows if square in worst]


def _contact_sheet(windows: list[Window], pictures: list[Image]) -> Image:
    captions = [f"from column {window.col_off}, row {window.row_off}" for window in windows]
    return error_maps.contact_sheet(list(zip(captions, pictures, strict=True)))
