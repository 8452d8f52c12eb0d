import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from forage.metrics import Confusion

CLASSES = ("ground", "lupine", "poppy", "yarrow")


def random_codes(seed):
    rng = np.random.default_rng(seed)
    truth = rng.choice(np.uint8([0, 0, 0, 1, 2, 3, 255]), (23, 31))
    return truth, np.where(rng.random(truth.shape) < 0.6, truth, rng.permuted(truth, axis=1))


@given(st.integers(0, 2**32))
def test_scores_equal_scikit_learns(seed):
    truth, mapped = random_codes(seed)
    confusion = Confusion.from_codes(CLASSES, truth, mapped)
    both = (truth != 255) & (mapped != 255)
    truth, mapped = truth[both], mapped[both]

    assert confusion.counts.tolist() == metrics.confusion_matrix(truth, mapped).tolist()
    assert confusion.kappa == pytest.approx(metrics.cohen_kappa_score(truth, mapped))
    assert confusion.mean_iou == pytest.approx(
        metrics.jaccard_score(truth, mapped, labels=[1, 2, 3], average="macro")
    )
    for score, codes in [(confusion.flower, [1, 2, 3]), (confusion.species["poppy"], [2])]:
        sides = np.isin(truth, codes), np.isin(mapped, codes)
        expected = metrics.precision_recall_fscore_support(*sides, average="binary")[:3]
        assert (score.precision, score.recall, score.f1) == pytest.approx(expected)
        assert score.kappa == pytest.approx(metrics.cohen_kappa_score(*sides))
        assert score.false_alarm_rate == pytest.approx(sides[1][truth == 0].mean())


def test_parts_add_up_to_the_whole():
    truth, mapped = random_codes(0)
    left, right = (Confusion.from_codes(CLASSES, truth[:, s], mapped[:, s]) for s in np.s_[:9, 9:])
    assert sum([left, right], Confusion.empty(CLASSES)) == Confusion.from_codes(CLASSES, truth, mapped)


def test_mean_iou_counts_a_species_on_either_side_but_not_an_absent_one():
    confusion = Confusion.from_codes(CLASSES, np.uint8([1, 1, 0]), np.uint8([1, 1, 2]))
    assert [score.iou for score in confusion.species.values()] == [1, 0, None]
    assert confusion.mean_iou == 0.5
    assert confusion.species["poppy"].recall is None


def test_nothing_scored_is_null_not_nan():
    document = Confusion.from_codes(CLASSES, np.uint8([]), np.uint8([])).to_dict()
    assert json.loads(json.dumps(document, allow_nan=False))["mean_iou"] is None


def test_counts_stay_exact_on_large_inputs():
    ground = np.zeros(2**24 + 1, np.uint8)
    assert Confusion.from_codes(CLASSES, ground, ground).pixels == 2**24 + 1
    assert Confusion(CLASSES[:2], np.array([[4, 1], [1, 4]]) * 10**9).kappa == pytest.approx(0.6)


def test_codes_and_classes_that_dont_fit_are_refused():
    with pytest.raises(ValueError, match="beyond"):
        Confusion.from_codes(CLASSES, np.uint8([4]), np.uint8([0]))
    with pytest.raises(ValueError, match="can't add"):
        Confusion.empty(CLASSES) + Confusion.empty(CLASSES[::-1])
