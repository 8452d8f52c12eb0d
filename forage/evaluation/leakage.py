"""Leakage: which parts of a picture a model was trained on, in that picture or at the same place."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from forage.classes import name_key
from forage.geo.crs import Shapes, can_transfer, extent_of, reproject, transformed
from forage.geo.grid import GPS_ERROR_M, Grid, bounds_of, overlap, shape_of, shifted, window_on, within
from forage.labels.annotations import Labels
from forage.labels.shapes import Area
from forage.raster.identity import Footprint, PictureIdentity, difference_hash, hashes_match
from forage.raster.picture import Picture

_LABELLED_SQUARE_PX = 256
_SAME_PROPORTIONS = 0.005


class TrainedArea:
    """The part of one grid that a model was trained on, as polygons in its pixels."""

    def __init__(self, polygons: Shapes) -> None:
        self._index = shapely.STRtree(polygons)

    def overlaps(self, window: Window) -> bool:
        """Whether any of it lies in `window`. Merely touching the edge doesn't count."""
        return self._under(window).size > 0

    def mask(self, window: Window) -> NDArray[np.bool_]:
        """Which pixels of `window` were trained on."""
        mask = np.zeros(shape_of(window), np.bool_)
        for area in Area.each(self._under(window)):
            if part := overlap(area.window, window):
                mask[within(part, window)] |= area.mask(part)
        return mask

    def _under(self, window: Window) -> Shapes:
        left, top, right, bottom = bounds_of(window)
        pixel_centres = shapely.box(left + 0.5, top + 0.5, right - 0.5, bottom - 0.5)
        return self._index.geometries[self._index.query(pixel_centres, "intersects")]


class TrainingIndex:
    """A model's footprints, to be laid on any picture. Make it once and ask it about many.

    A picture was trained on where the model learned from that very picture or a copy of it, from a chip of
    it, or from the mosaic that it was cut from. Where both are georeferenced, the same place counts on any
    date.
    """

    def __init__(self, footprints: Iterable[Footprint]) -> None:
        self._footprints = list(footprints)
        self._grids = [footprint.picture.grid for footprint in self._footprints]
        self._by_picture: dict[str | None, list[Footprint]] = defaultdict(list)
        for footprint in self._footprints:
            self._by_picture[footprint.fingerprint].append(footprint)
        self._by_crs: dict[CRS | None, tuple[shapely.STRtree, NDArray[np.intp]]] = {}

    def on_picture(self, grid: Grid, fingerprint: str | None) -> TrainedArea:
        """What was trained on in a whole picture, or in its map."""
        return self.on_grid(grid, {fingerprint: grid.whole})

    def on_grid(
        self,
        grid: Grid,
        pictures: Mapping[str | None, Window],
        open_picture: Callable[[], Picture | None] = lambda: None,
    ) -> TrainedArea:
        """What was trained on in a grid.

        Parameters
        ----------
        pictures
            By their fingerprints, where some pictures lie in the grid.
        open_picture
            Gives the grid's own picture, if a look at it is needed to know whether it is a copy.
        """
        copied = self._in_copy(self._unplaced(grid, pictures), open_picture)
        return TrainedArea(_joined([self._in_pictures(pictures), self._at_the_place_of(grid), copied]))

    def overlaps(self, labels: Labels) -> bool:
        """Whether any of the labels lie where the model was trained."""
        pictures: dict[str | None, Window] = {labels.require_picture().fingerprint: labels.grid.whole}
        grid = labels.grid
        if chip := labels.chip:
            pictures[chip.fingerprint] = shifted(chip.grid.whole, -chip.window.col_off, -chip.window.row_off)
            if not chip.grid.is_placed:  # Its transform is only its offset in a plain photo.
                grid = Grid(grid.width, grid.height)
        area = self.on_grid(grid, pictures, labels.require_picture)
        return any(map(area.overlaps, labels.labelled_windows(_LABELLED_SQUARE_PX)))

    def has_namesake(self, picture: PictureIdentity, is_at_hand: Callable[[], object]) -> bool:
        """Whether a training picture had this name and size, and nothing can tell if this is a copy of it."""
        return any(
            name_key(footprint.name) == name_key(picture.name)
            and not (footprint.sample_hash and is_at_hand())
            for footprint in self._unplaced(picture.grid, {picture.fingerprint})
        )

    def is_within_gps_error(self, grid: Grid) -> bool:
        """Whether it may show more of the trained places than it seems to, as GPS placed it or them."""
        is_uncertain = [grid.is_approximate or each.is_approximate for each in self._footprints]
        if not (any(is_uncertain) and grid.crs and grid.gsd_m):
            return False
        margin = GPS_ERROR_M / grid.gsd_m
        reach = shapely.box(-margin, -margin, grid.width + margin, grid.height + margin)
        index, owners = self._placed_for(grid)
        near = np.unique(owners[index.query(transformed(reach, grid.transform), "intersects")])
        return any(is_uncertain[owner] and not _share_pixels(self._grids[owner], grid) for owner in near)

    def _unplaced(self, grid: Grid, fingerprints: Container[str | None]) -> list[Footprint]:
        """Those of other files, with the grid's proportions, that georeferencing can't place on it."""
        return [
            footprint
            for footprint, own in zip(self._footprints, self._grids, strict=True)
            if math.isclose(own.width * grid.height, own.height * grid.width, rel_tol=_SAME_PROPORTIONS)
            and footprint.fingerprint not in fingerprints
            and not (own.crs and grid.crs and can_transfer(own, grid))
        ]

    def _in_pictures(self, pictures: Mapping[str | None, Window]) -> Shapes:
        polygons = [
            transformed(_boxes(footprint.boxes), Affine.translation(window.col_off, window.row_off))
            for fingerprint, window in pictures.items()
            for footprint in self._by_picture.get(fingerprint, ())
            # A map of another size than its picture was clipped or warped, and only its transform says how.
            if (window.width, window.height) == (footprint.width, footprint.height)
        ]
        return _joined(polygons)

    def _in_copy(self, footprints: list[Footprint], open_picture: Callable[[], Picture | None]) -> Shapes:
        """The boxes of those footprints whose picture this one is, saved again or resized."""
        hashed = [footprint for footprint in footprints if footprint.sample_hash]
        if not (hashed and (picture := open_picture())):
            return _joined([])
        grid = picture.grid
        by_sample = defaultdict(list)
        for footprint in hashed:
            if sample := overlap(
                window_on(grid, Window(*footprint.sample), footprint.picture.grid), grid.whole
            ):
                by_sample[sample].append(footprint)
        samples = sorted(by_sample, key=lambda window: (window.row_off, window.col_off))
        polygons = []
        for sample, excerpt in zip(samples, picture.excerpts(samples), strict=True):
            found = difference_hash(np.moveaxis(excerpt.read(sample).rgb, 0, 2))
            polygons += [
                transformed(
                    _boxes(each.boxes), Affine.scale(grid.width / each.width, grid.height / each.height)
                )
                for each in by_sample[sample]
                if hashes_match(each.sample_hash, found)
            ]
        return _joined(polygons)

    def _at_the_place_of(self, grid: Grid) -> Shapes:
        if not grid.is_placed:
            return _joined([])
        index, _ = self._placed_for(grid)
        return transformed(index.geometries[index.query(extent_of(grid))], ~grid.transform)

    def _placed_for(self, grid: Grid) -> tuple[shapely.STRtree, NDArray[np.intp]]:
        """The boxes in a grid's CRS, and the position of each one's footprint."""
        if grid.crs not in self._by_crs:
            placed = [_in_crs_of(grid, footprint) for footprint in self._footprints]
            owners = np.repeat(np.arange(len(placed)), [len(boxes) for boxes in placed])
            self._by_crs[grid.crs] = shapely.STRtree(_joined(placed)), owners
        return self._by_crs[grid.crs]


def namesake_caution(names: Sequence[str]) -> str:
    return (
        f"The model was trained on a picture with the name and shape of {_first_of(names)}, and can't tell "
        "whether this is a copy. If it is, these scores flatter the model: leave it out."
    )


def gps_caution(names: Sequence[str]) -> str:
    return (
        f"{_first_of(names)} lies within {GPS_ERROR_M} m of where the model was trained, and it or a "
        "training photo is placed by its GPS. It may show the same plants, and then these scores flatter "
        "the model: score only places further away."
    )


def _first_of(names: Sequence[str]) -> str:
    return names[0] + (f" (and {len(names) - 1:,} more)" if len(names) > 1 else "")


def _share_pixels(first: Grid, second: Grid) -> bool:
    """Whether they lie whole pixels apart, as a photo and its chips do. These have one error of place."""
    onto_second = ~second.transform @ first.transform
    shift = Affine.translation(round(onto_second.c), round(onto_second.f))
    return first.crs == second.crs and onto_second.almost_equals(shift, precision=1e-4)


def _boxes(boxes: Sequence[Sequence[int]]) -> Shapes:
    left, top, width, height = np.array(boxes, np.float64).reshape(-1, 4).T
    return shapely.box(left, top, left + width, top + height)


def _in_crs_of(grid: Grid, footprint: Footprint) -> Shapes:
    """A footprint's boxes in a grid's CRS, or none if they can't be placed there."""
    own = footprint.picture.grid
    if not can_transfer(own, grid):
        return _joined([])
    boxes = transformed(_boxes(footprint.boxes), own.transform)
    return shapely.transform(boxes, lambda points: reproject(points, own.crs, grid.crs))


def _joined(polygons: list[Shapes]) -> Shapes:
    return np.concatenate([np.empty(0, object), *polygons])
