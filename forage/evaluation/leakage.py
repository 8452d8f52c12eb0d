"""Leakage: whether labels lie where a model was trained, in the same picture or at the same place."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window
from shapely.affinity import affine_transform

from forage.evaluation.pairing import Mapped, Pair
from forage.geo.grid import Grid, is_on_earth, shifted
from forage.labels.annotations import Labels
from forage.labels.shapes import Area, Box, Canvas, Shape
from forage.models.model import Model
from forage.raster.identity import Footprint

if TYPE_CHECKING:
    from forage.raster.identity import Footprint


_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


class TrainedGround:
    """A model's footprints, laid on the grid of a pair."""

    def __init__(self, pair: Pair) -> None:
        rings = []
        if isinstance(pair.judged, Mapped):
            found = pair.judged.species_map
            pictures = ((piece.labels.picture, piece.window) for piece in pair.truth.pieces)
            places = {picture.fingerprint: window for picture, window in pictures if picture}
            places[found.source_fingerprint or ""] = pair.grid.whole
            for footprint in found.footprints:
                rings += list(footprint_rings(footprint, places.get(footprint.fingerprint), pair.grid))
        shapes = [Shape("", Area.inside(ring), "", 0) for ring in rings if np.isfinite(ring).all()]
        self._canvas = Canvas(shapes, [1] * len(shapes), pair.grid.width, pair.grid.height)

    def mask(self, window: Window) -> NDArray[np.bool_] | None:
        """Which pixels of `window` were trained on, or None if none comes near."""
        box = Box.of(window)
        if not self._canvas.touching(box):
            return None
        mask = np.zeros(box.shape, np.bool_)
        self._canvas.paint(mask, box, self._canvas.codes > 0)
        return mask


def footprint_rings(footprint: "Footprint", place: Window | None, grid: Grid) -> NDArray[np.float64]:
    """(boxes, 4, 2) corners in the grid's pixels. `place` is where its picture is known to lie, if it is."""
    boxes = np.array(footprint.boxes, np.float64).reshape(-1, 1, 4)
    corners = boxes[..., :2] + _UNIT_SQUARE * boxes[..., 2:]
    # A map of another size than its picture was clipped or warped, and only its transform says how.
    if place and (place.width, place.height) == (footprint.width, footprint.height):
        return np.add(corners, (place.col_off, place.row_off))

    transform = Affine(*footprint.transform)
    crs = CRS.from_wkt(footprint.crs) if footprint.crs else None
    if transform.is_identity or grid.transform.is_identity:
        return corners[:0]
    x, y = transform @ (corners[..., 0], corners[..., 1])
    if crs and grid.crs and crs != grid.crs:
        if not (is_on_earth(crs) and is_on_earth(grid.crs)):
            return corners[:0]
        from pyproj import Transformer

        x, y = Transformer.from_crs(crs, grid.crs, always_xy=True).transform(x, y)
    with np.errstate(invalid="ignore"):  # a place beyond the reach of the grid's CRS comes back infinite
        return np.stack(~grid.transform @ (x, y), axis=-1)


_BOX_PX = 256


def has_seen(model: Model, pictures: Sequence[Labels]) -> bool:
    """In the same picture or, where both are georeferenced, at the same place on any date."""
    of_picture = defaultdict(list)
    for footprint in model.footprints:
        of_picture[footprint.fingerprint].append(footprint)
    # All the footprints are placed once for each CRS, on the first picture that is in it.
    frames: dict[object, tuple[Grid, shapely.STRtree]] = {}
    for labels in pictures:
        grid, labelled = labels.grid, _labelled_area(labels)
        own = [(each, place) for key, place in _places(labels).items() for each in of_picture[key]]
        if _index(own, grid).query(labelled, "intersects").size:
            return True
        if not (labels.chip or labels).grid.transform.is_identity:
            if grid.crs not in frames:
                frames[grid.crs] = grid, _index([(each, None) for each in model.footprints], grid)
            frame, index = frames[grid.crs]
            in_frame = affine_transform(labelled, (~frame.transform @ grid.transform).to_shapely())
            if index.query(in_frame, "intersects").size:
                return True
    return False


def _places(labels: Labels) -> dict[str, Window]:
    """By fingerprint, where the picture and the mosaic that it was cut from lie in its pixels."""
    places = {labels.require_picture().fingerprint: labels.grid.whole}
    if chip := labels.chip:
        places[chip.fingerprint] = shifted(chip.grid.whole, -chip.window.col_off, -chip.window.row_off)
    return places


def _labelled_area(labels: Labels) -> shapely.MultiPolygon:
    """Shrunk by a pixel, so that ground which only touches the trained ground doesn't count."""
    boxes = (window.flatten() for window in labels.labelled_windows(_BOX_PX))
    return shapely.MultiPolygon(
        [shapely.box(x + 1, y + 1, x + width - 1, y + height - 1) for x, y, width, height in boxes]
    )


def _index(footprints: Iterable[tuple[Footprint, Window | None]], grid: Grid) -> shapely.STRtree:
    rings = (ring for each, place in footprints for ring in footprint_rings(each, place, grid))
    return shapely.STRtree([shapely.Polygon(ring) for ring in rings if np.isfinite(ring).all()])
