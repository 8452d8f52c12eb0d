"""Where on a map its model was trained: in the same picture, or on the same ground in any other."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from forage.imagery import Grid, is_on_earth
from forage.labels.regions import Area, Box
from forage.labels.shapes import Canvas, Shape
from forage.scoring.sides import Mapped, Pair

if TYPE_CHECKING:
    from forage.model import Footprint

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
