import shutil
from dataclasses import replace

import numpy as np
import pytest
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.warp import transform

import forage
from forage.dataset.tiles import cut_tiles, footprints
from forage.diagnostics.findings import judge_leakage
from forage.evaluation.leakage import TrainingIndex
from forage.geo.grid import Grid
from forage.raster.pixels import HeldPixels
from tests.diagnostics.plots import Disc, write_labels


def trained_on(*pictures):
    return TrainingIndex(footprints(cut_tiles(pictures, None, 0, np.random.default_rng(0))))


def has_seen(index, pictures):
    return any(map(index.overlaps, pictures))


def test_training_ground_is_recognised_after_copying(plots, new_plots, tmp_path):
    shutil.copy(plots[5].picture.path, tmp_path / "copy.png")
    write_labels(tmp_path / "copy.png", [Disc("flax", 50, 50, 10)])
    assert has_seen(trained_on(*plots), [*new_plots, *forage.read_labels(tmp_path)])
    assert not has_seen(trained_on(*plots), new_plots)


@pytest.mark.parametrize("epsg", [32611, 3310])
@pytest.mark.parametrize(("east_m", "seen"), [(3, True), (7, False)])
def test_another_flight_over_the_same_place_is_recognised(plots, new_plots, epsg, east_m, seen):
    def placed(labels, epsg, east_m):
        (x,), (y,) = transform("EPSG:32611", f"EPSG:{epsg}", [500_000 + east_m], [3_774_000])
        grid = Grid(240, 240, Affine(0.02, 0, x, 0, -0.02, y), CRS.from_epsg(epsg))
        picture = replace(labels.picture, source=HeldPixels(grid, grid.whole, labels.picture.read()))
        return replace(labels, grid=grid, picture=picture)

    pictures = [placed(new_plots[0], epsg, 100), placed(new_plots[1], epsg, east_m)]
    assert has_seen(trained_on(placed(plots[0], 32611, 0)), pictures) == seen


def test_chips_of_two_plain_photos_are_not_one_place(plots, tmp_path):
    def labelled_chips(picture):
        folder = tmp_path / picture.name
        for chip in forage.chips(picture.path, output=folder, count=4, size_px=120).chips:
            write_labels(chip.path, [Disc("flax", 50, 50, 10)])
        return forage.read_labels(folder)

    model = trained_on(*labelled_chips(plots[0].picture))
    assert has_seen(model, [plots[0]])
    assert not has_seen(model, labelled_chips(plots[1].picture))


@pytest.mark.parametrize(("east_m", "kinds"), [(7.005, ["perhaps_trained_on"]), (20.005, [])])
def test_a_photo_within_the_gps_error_of_a_trained_place_is_doubted(plots, new_plots, east_m, kinds):
    def flown(labels, east_m):
        place = Affine(0.02, 0, 500_000 + east_m, 0, -0.02, 3_774_000)
        grid = Grid(240, 240, place, CRS.from_epsg(32611), camera_height_m=8)
        picture = replace(labels.picture, source=HeldPixels(grid, grid.whole, labels.picture.read()))
        return replace(labels, grid=grid, picture=picture)

    training, pictures = trained_on(flown(plots[0], 0)), [flown(new_plots[0], east_m)]
    assert not has_seen(training, pictures)
    assert [verdict.kind for verdict in judge_leakage(training, pictures)] == kinds
