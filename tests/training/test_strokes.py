import numpy as np
import pytest

from forage.classes import UNKNOWN
from forage.dataset.strokes import grown
from forage.models.window.calibration import LogitSample
from forage.models.window.learner import WindowLearner
from forage.training.cross_validation import fit_model
from tests.training.plots import ground_of, labels_of, plot

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def painted(truth, *places):
    """Dabs of 12 px at some (row, column) corners."""
    codes = np.full_like(truth, UNKNOWN)
    for row, column in places:
        codes[row : row + 12, column : column + 12] = truth[row, column]
    return codes


def test_a_stroke_grows_to_its_plants_edge_and_no_further(tmp_path):
    truth = np.zeros((200, 200), np.uint8)
    truth[40:80, 40:80] = truth[40:80, 90:130] = 1
    truth[120:160, 40:80] = 2
    codes = painted(truth, (55, 55), (135, 55), (180, 180))
    (tile,) = ground_of([labels_of(tmp_path, "a", plot(0, 200, 200)[0], codes, unlabelled="ignore")]).tiles
    sure = np.ones((3, 10, 10), np.float32)
    sure[2] = 0.5
    found = grown(tile, truth, sure, 20).codes
    assert (found[41:79, 41:79] == 1).all() and np.count_nonzero(found == 1) == 38**2
    np.testing.assert_array_equal(found == 2, codes == 2)
    assert (found[160:, 160:] == 0).all() and (found[:100, :30] == UNKNOWN).all()


def test_one_dab_a_species_gives_areas_within_a_factor_of_two_and_names_a_square_to_complete(tmp_path):
    rgb, truth = plot(0)
    plants = [np.argwhere(truth == code)[0] + 14 for code in (1, 2)]
    codes = painted(truth, *plants, (92, 92), (192, 292), (292, 92))
    dataset = ground_of([labels_of(tmp_path, "north", rgb, codes, unlabelled="ignore")])
    model, _ = fit_model(dataset, WindowLearner().with_effort(0.2), 0, 2)
    rgb, truth = plot(1)
    mapped = model.predictor.predict(rgb, np.ones(truth.shape, bool)).species
    ratios = np.bincount(mapped.ravel()) / np.bincount(truth.ravel())
    assert (abs(np.log2(ratios)) < 1).all()
    (finding,) = (each for each in model.findings if each.kind == "nothing_complete")
    assert "north" in finding.message


def test_a_species_painted_out_of_proportion_loses_some_of_its_weight():
    unused = np.zeros(4)
    sample = LogitSample(unused, unused, np.array([0, 0, 1, 1]), np.array([1.0, 3, 2, 2]), unused, unused)
    weights = sample.drawn_towards(np.array([81e6, 1e6])).weights
    np.testing.assert_allclose(weights / weights[0], [1, 3, 2 / 3, 2 / 3], rtol=1e-5)
