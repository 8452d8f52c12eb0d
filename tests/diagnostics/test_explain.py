import json
from itertools import permutations

import numpy as np
import pytest
from PIL import Image
from rasterio import Affine
from rasterio.crs import CRS

import forage
from forage.diagnostics.explain import superpixels, weigh_superpixels
from forage.errors import UsageError
from forage.geo.grid import Grid
from forage.models.window.inspector import shapley_values
from forage.raster.pixels import Pixels
from forage.raster.writer import write_raster
from tests.diagnostics.plots import Disc, paint, soil


@pytest.fixture
def hurried(monkeypatch):
    """For tests that don't read the superpixels' weights."""
    monkeypatch.setattr("forage.diagnostics.explain._SAMPLES", 3)


def test_a_plant_is_explained_as_it_is_mapped_and_the_evidence_lies_on_it(cli, model, fine_mosaic, tmp_path):
    run = cli(
        "explain", fine_mosaic, "--at", "500015.005, 3773992.995", "-m", model.path, "-o", tmp_path, "--json"
    )
    found = json.loads(run.out)
    assert (found["column"], found["row"], found["mapped_as"]) == (1500, 700, "flax")
    assert found["decided_by"] == "windows"
    assert found["evidence_on_plant"] > 0.7
    assert found["area_shares"]["the plant"] < 0.05

    mapped = forage.map(fine_mosaic, model, tmp_path / "maps")
    cell = mapped.probability.read()[:, 700 // 40, 1500 // 40]
    assert list(found["probabilities"].values()) == pytest.approx(cell, abs=0.01)
    assert found["contributions"].keys() == {"flower", "species"}
    for stage in found["contributions"].values():
        assert stage["elsewhere"] + sum(stage["families"].values()) == pytest.approx(stage["here"])
        assert stage["here"] > stage["elsewhere"]
    assert Image.open(tmp_path / "fine.1500_700.png").width > 1000


def test_a_networks_answer_is_explained_by_the_network_and_never_by_its_gate(deep_model, tmp_path):
    # The plant lies across two of the network's tiles.
    rgb = paint(np.random.default_rng(0), [Disc("poppy", 965, 60, 20)], (120, 1100))
    found = forage.explain(rgb, (968, 65), deep_model, None)
    assert (found.mapped_as, found.decided_by, found.contributions) == ("flax", "network", {})
    assert "no window features" in str(found)
    assert found.evidence_on_plant == pytest.approx(1, abs=0.05)
    # The network blurs by 4 px, and a plant is taken with a rim of 4.
    assert found.area_shares["the plant"] * 120 * 292 == pytest.approx(np.pi * 28**2, rel=0.1)
    cell = forage.map(rgb, deep_model, tmp_path).probability.read()[:, 65 // 20, 968 // 20]
    assert list(found.probabilities.values()) == pytest.approx(cell, abs=0.01)


def test_ground_that_the_gate_ruled_out_is_said_to_be_and_has_the_gates_reasons(deep_model, hurried):
    rgb = paint(np.random.default_rng(0), [Disc("poppy", 40, 60, 20)], (120, 400))
    found = forage.explain(rgb, (300, 60), deep_model, None)
    assert (found.mapped_as, found.decided_by, list(found.contributions)) == ("ground", "gate", ["flower"])
    assert "the network was not asked" in str(found)
    # Plain ground beside a plant is shown to the network with it.
    assert forage.explain(rgb, (70, 30), deep_model, None).decided_by == "network"


def test_ground_in_the_corner_of_a_small_array_has_no_plant(model, hurried):
    found = forage.explain(soil(np.random.default_rng(0), (50, 70)), (69, 49), model, None)
    assert (found.mapped_as, found.evidence_on_plant, list(found.contributions)) == (
        "ground",
        None,
        ["flower"],
    )
    assert "<img" in found._repr_html_()


@pytest.mark.parametrize(
    ("at", "code", "words"),
    [
        ("1700,10", 2, "within its 1700 x 900 pixels"),
        ("nan,10", 2, "--at"),
        ("300", 2, "not a pair"),
        ("20,400", 1, "no imagery at 20,400"),
    ],
)
def test_a_bad_place_is_refused(cli, model, fine_mosaic, tmp_path, at, code, words):
    run = cli("explain", fine_mosaic, "--at", at, "-m", model.path, "-o", tmp_path)
    assert (run.code, list(tmp_path.iterdir())) == (code, [])
    assert words in run.err


def test_a_place_that_could_be_pixels_or_degrees_is_not_guessed(model, tmp_path):
    grid = Grid(100, 100, Affine(2e-7, 0, 8.5, 0, -2e-7, 47.3), CRS.from_epsg(4326))
    write_raster(tmp_path / "alps.tif", np.moveaxis(soil(np.random.default_rng(0), grid.shape), 2, 0), grid)
    with pytest.raises(UsageError, match="--units"):
        forage.explain(tmp_path / "alps.tif", (8.50001, 47.29999), model, None)


def test_the_picture_is_never_replaced_by_its_explanation(model, plots):
    path = plots[0].picture.path
    with pytest.raises(UsageError, match="is the picture to explain"):
        forage.explain(path, (5, 5), model, path, overwrite=True)


def test_shapley_values_are_the_mean_gain_over_all_orders():
    worth, gains = np.random.default_rng(0).normal(size=16), np.zeros(4)
    for order in permutations(range(4)):
        team = 0
        for player in order:
            gains[player] += (worth[team | 1 << player] - worth[team]) / 24
            team |= 1 << player
    assert shapley_values(worth) == pytest.approx(gains)


def test_superpixels_get_the_weights_of_a_known_score():
    rng = np.random.default_rng(0)
    rgb, zones = np.moveaxis(soil(rng, (120, 120)), 2, 0).copy(), np.zeros((120, 120), np.uint8)
    zones[50:65, 50:65] = 2
    segments = superpixels(rgb, zones)
    assert not set(segments[zones == 2]) & set(segments[zones == 0])

    def score(altered):
        is_coloured = altered[0] > altered[2]
        return 3 * is_coloured[57, 57] - 1 * is_coloured[10, 100]

    found = weigh_superpixels(score, Pixels(rgb, zones < 9), segments, rng, threads=2)
    expected = np.zeros(segments.max() + 1)
    expected[[segments[57, 57], segments[10, 100]]] = 3, -1
    assert found.weights == pytest.approx(expected, abs=0.1)


def test_a_pixel_in_the_first_corner_of_its_block(model, hurried):
    found = forage.explain(soil(np.random.default_rng(0), (330, 330)), (240, 240), model, None)
    assert found.mapped_as == "ground"
