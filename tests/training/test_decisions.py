import numpy as np
import pytest

from forage.dataset.tiles import thin_out
from forage.metrics import Confusion
from forage.models.validation import ClassCount, PictureScore, find_faults, validation_scores
from forage.models.window.calibration import LogitSample, fit_refinement
from forage.models.window.fit_mlp import fit_network
from forage.models.window.mlp import softmax


def test_a_network_learns_the_weighted_odds():
    rng = np.random.default_rng(0)
    inputs = rng.normal(500, 40, (20_000, 1)).astype(np.float32)
    targets = rng.random(len(inputs)) < 1 / (1 + np.exp(-(inputs[:, 0] - 500) / 20))
    both = np.stack([inputs, inputs], axis=1)
    network = fit_network(both, targets, np.where(targets, np.e, 1), rng, layers=(8,), steps=800, rate=0.015)
    np.testing.assert_allclose(network(np.float32([[460, 500, 520]]))[0], [-1, 1, 2], atol=0.25)


@pytest.mark.parametrize("class_count", [None, 2])
def test_a_network_leans_on_what_the_light_leaves_alone(class_count):
    """Two features say as much of the class, but only the noise of the second differs between the lights."""
    rng = np.random.default_rng(0)
    targets = rng.integers(2, size=20_000)
    steady, fickle = np.broadcast_arrays(rng.normal(size=(20_000, 1)), rng.normal(size=(20_000, 2)))
    inputs = (np.stack([steady, fickle], axis=2) + targets[:, None, None]).astype(np.float32)
    network = fit_network(
        inputs, targets, np.ones(20_000), rng, layers=(), steps=400, rate=0.03, class_count=class_count
    )
    weights = np.diff(network.weights[0], axis=0, prepend=0)[-1]
    assert weights[0] == pytest.approx(1, abs=0.15)
    assert 0 < weights[1] < 0.3


@pytest.fixture(scope="module")
def overconfident():
    """Stages that exaggerate their logits threefold, on ground with a common species and a faint rare one."""
    rng, count = np.random.default_rng(0), 60_000
    codes = rng.choice(3, count, p=[0.7, 0.29, 0.01]).astype(np.uint8)
    flower, species = np.zeros((6, count), np.float32), np.zeros((3, 2, count), np.float32)
    flower[0] = 3 * 4 * (rng.normal(size=count) + 4 * (codes > 0) - 2)
    species[0, 1] = 3 * 1.5 * (rng.normal(size=count) + 1.5 * (codes == 2) - 0.75)
    answers = LogitSample(
        flower, species, codes, np.ones(count), np.ones(count, bool), np.ones(count, np.float32)
    )
    look = fit_refinement(answers, np.bincount(codes))
    return answers, look, look.flower_logit(flower[:-1]), look.species_logits(species[:-1])


def test_calibration_recovers_the_true_odds(overconfident):
    answers, look, _, species = overconfident
    assert look.flower_weights[0] == pytest.approx(1 / 3, rel=0.1)
    assert look.flower_bias == pytest.approx(np.log(0.3 / 0.7), abs=0.15)
    assert softmax(species)[1, answers.codes > 0].mean() == pytest.approx(1 / 30, rel=0.2)


def test_a_rare_species_keeps_its_area(overconfident):
    answers, look, flower, species = overconfident
    chosen = (species.T + look.species_offsets).argmax(axis=1)
    mapped = np.where(flower > np.take(look.thresholds, chosen), chosen + 1, 0)
    likeliest = np.where(flower > 0, species.argmax(axis=0) + 1, 0)
    truth = np.bincount(answers.codes)
    assert np.bincount(likeliest, minlength=3)[2] < 0.3 * truth[2]
    np.testing.assert_allclose(np.bincount(mapped), truth, rtol=0.35)


def test_each_fault_is_named():
    classes = ("ground", "sound", "memorised", "unseen")
    held_out = Confusion(classes, np.array([[900, 0, 0, 0], [0, 50, 0, 0], [20, 0, 10, 0], [20, 0, 0, 0]]))
    validation = validation_scores(
        [held_out, held_out], Confusion(classes, np.diag([900, 50, 30, 20])), "block", 300
    )
    labelled = [
        ClassCount(name, 1000, plants, 3) for name, plants in zip(classes, (None, 40, 40, 3), strict=True)
    ]
    assert {(fault.kind, fault.species) for fault in find_faults(validation, labelled)} == {
        ("overfitting", "memorised"),
        ("never_predicted", "unseen"),
        ("too_few_plants", "unseen"),
    }
    assert (validation.accuracy, validation.always_ground_accuracy) == (0.96, 0.9)
    assert validation.mean_iou == pytest.approx((1 + 1 / 3 + 0) / 3)


def faults_of(*pictures):
    """From each picture's fold, name, new flight, and how many of its 100 pixels of poppy are found."""
    classes = ("ground", "poppy")
    scores = [
        PictureScore(*place, Confusion(classes, [[900, 0], [100 - found, found]]))
        for *place, found in pictures
    ]
    folds = [
        sum((each.confusion for each in scores if each.fold == fold), Confusion.empty(classes))
        for fold in range(3)
    ]
    validation = validation_scores(folds, Confusion(classes, np.diag([900, 100])), "block", 300)
    return {fault.kind: fault.message for fault in find_faults(validation, [], scores)}


def test_a_new_flight_that_was_held_out_is_named_and_is_no_memorising():
    june = [(fold, "june", None, 90) for fold in range(3)]
    faults = faults_of(*june, (2, "chip", "2024-08-01", 5))
    assert list(faults) == ["new_flight"]
    assert "2024-08-01 overlap those labels by only 5%, against 90% elsewhere" in faults["new_flight"]
    assert faults_of(*june, (2, "chip", "2024-08-01", 85)) == {}
    assert list(faults_of((0, "a", "june", 30), (1, "b", "august", 40))) == ["new_flight"]
    assert list(faults_of(*((fold, "june", None, 60) for fold in range(3)))) == ["overfitting"]


def test_a_failed_fold_is_named_with_its_worst_picture_first():
    faults = faults_of((0, "a", None, 90), (1, "b", None, 25), (1, "c", None, 5), (2, "d", None, 90))
    assert list(faults) == ["failed_fold"]
    assert "Fold 2 failed: its maps overlap their labels by 15%, against 90%" in faults["failed_fold"]
    assert "It holds c, b," in faults["failed_fold"]


def test_species_that_werent_held_out_are_named_and_dont_drag_the_rest_below_the_baseline():
    classes = ("ground", *"abcdefghijklmnopqrst")
    counts = np.zeros((21, 21), np.int64)
    counts[0], counts[0, 0], counts[1, 1] = 1, 9000, 1000
    validation = validation_scores([Confusion(classes, counts)], Confusion(classes, counts), "block", 300)
    faults = {(fault.kind, fault.species) for fault in find_faults(validation, [])}
    assert faults == {("not_tested", name) for name in classes[2:]}


@pytest.mark.parametrize("seed", range(5))
def test_thinning_keeps_every_species_and_its_weights_give_the_whole(seed):
    rng = np.random.default_rng(seed)
    counts = np.zeros((2000, 21), np.int64)
    counts[:, 0] = 1000
    counts[rng.integers(2000, size=100), np.arange(100) % 20 + 1] = rng.integers(10, 500, 100)
    indices, weights = map(list, zip(*thin_out(counts, np.ones(2000), 60, rng), strict=True))
    assert len(indices) == pytest.approx(60, abs=2)
    assert counts[indices].any(axis=0).all()
    assert np.dot(weights, counts[indices, 0]) == pytest.approx(counts[:, 0].sum(), rel=0.5)
