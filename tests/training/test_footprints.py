import json
from dataclasses import asdict, replace

import pytest
from rasterio import CRS, Affine

from forage.evaluation.leakage import TrainingIndex
from forage.geo.grid import Grid
from forage.models.file import State
from forage.raster.identity import Footprint, PictureIdentity


def picture_at(east_m, **placing):
    """6 m wide."""
    place = Affine(0.02, 0, 500_000 + east_m, 0, -0.02, 3_774_000)
    return Grid(300, 200, place, CRS.from_epsg(32611), **placing)


def footprint_of(grid):
    return Footprint.of(PictureIdentity("trained", grid, "fingerprint"), [grid.whole])


@pytest.mark.parametrize(
    ("camera_height_m", "east_m", "is_doubted"), [(8, 8.005, True), (8, 20.005, False), (None, 8.005, False)]
)
def test_a_mosaic_near_a_training_photo_that_gps_placed_is_doubted(camera_height_m, east_m, is_doubted):
    training = TrainingIndex([footprint_of(picture_at(0, camera_height_m=camera_height_m))])
    assert training.is_within_gps_error(picture_at(east_m)) == is_doubted


def test_how_a_footprint_was_placed_is_stored_and_may_be_missing():
    footprint = footprint_of(picture_at(0, camera_height_m=8))
    stored = State({"footprint": (record := json.loads(json.dumps(asdict(footprint))))}, {})
    assert stored.get("footprint", Footprint) == footprint
    del record["is_approximate"]
    assert stored.get("footprint", Footprint) == replace(footprint, is_approximate=False)
