"""Whether a model was trained on the ground that some labels lie on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import shapely
from rasterio.windows import Window
from shapely.affinity import affine_transform

from forage.imagery import Grid, shifted
from forage.labels import Labels
from forage.model import Footprint, Model
from forage.scoring.trained_ground import footprint_rings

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
