from dataclasses import replace

import numpy as np
import pytest
from rasterio import Affine
from rasterio.crs import CRS

import forage
from forage.dataset.prepare import prepare
from forage.geo.grid import Grid
from forage.models.window.learner import WindowLearner
from forage.raster.writer import write_raster
from forage.training.cross_validation import fit_model
from tests.diagnostics.plots import BRIEF, Disc, paint, write_labels, write_plots
from tests.models.handmade import handmade_deep_predictor


@pytest.fixture(scope="package")
def plots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plots")
    write_plots(folder, 24, seed=0)
    return forage.read_labels(folder)


@pytest.fixture(scope="package")
def new_plots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new_plots")
    write_plots(folder, 12, seed=1)
    return forage.read_labels(folder)


@pytest.fixture(scope="package")
def fitted(plots):
    """A model of `plots`, and the study behind it."""
    return fit_model(prepare(plots, BRIEF.grid.wide_px), WindowLearner(BRIEF), seed=0, threads=1)


@pytest.fixture(scope="package")
def model(fitted, tmp_path_factory):
    """Trained on `plots`, whose pixels are taken to be 2 cm."""
    return replace(fitted[0], gsd_m=0.02).save(tmp_path_factory.mktemp("model") / "plots.forage")


@pytest.fixture(scope="package")
def deep_model(model, tmp_path_factory):
    """`model` as the gate of a network that has the two species the wrong way round."""
    deep = replace(model, predictor=handmade_deep_predictor(model.predictor, gate_threshold=0.05))
    return deep.save(tmp_path_factory.mktemp("deep") / "deep.forage")


@pytest.fixture(scope="package")
def fine_mosaic(tmp_path_factory):
    """A GeoTIFF of 1 cm pixels, with no data at its left. The flax at 1500,700 has no label."""
    path, shape = tmp_path_factory.mktemp("mosaic") / "fine.tif", (900, 1700)
    discs = [Disc("poppy", 300, 200, 36), Disc("flax", 700, 500, 36), Disc("flax", 1500, 700, 40)]
    halved = [Disc(name, x // 2, y // 2, radius // 2) for name, x, y, radius in discs]
    rgb = paint(np.random.default_rng(2), halved, (450, 850)).repeat(2, 0).repeat(2, 1)
    rgba = np.concatenate([np.moveaxis(rgb, 2, 0), np.full((1, *shape), 255, np.uint8)])
    rgba[..., :100] = 0
    grid = Grid(1700, 900, Affine(0.01, 0, 500_000, 0, -0.01, 3_774_000), CRS.from_epsg(32611))
    write_raster(path, rgba, grid, photo=True)
    write_labels(path, discs[:2])
    return path
