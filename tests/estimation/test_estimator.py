import numpy as np
import pytest
from scipy.stats import beta

from forage.estimation.estimator import StratifiedCounts, effective_counts

# Olofsson et al. (2014)'s worked example: points by mapped and true class, and mapped hectares.
OLOFSSON = StratifiedCounts(
    np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]]),
    np.array([18_000.0, 13_500, 288_000, 580_500]),
    np.arange(4),
)


def test_the_worked_example_gives_the_published_area():
    hectares = OLOFSSON.area(0)
    assert (round(hectares.value), round(hectares.margin)) == (21_158, 6_158)
    # Three of its points are misses in huge strata, so the interval leans upwards.
    hits, points = OLOFSSON.counts[:, 0], OLOFSSON.counts.sum(axis=1)
    half_hit = 0.5 * (OLOFSSON.sizes / points) / (OLOFSSON.sizes / points).sum()
    shares = np.random.default_rng(0).beta(hits + half_hit, points - hits + 0.5, (100_000, 4))
    limits = np.quantile(shares @ OLOFSSON.sizes, [0.025, 0.975])
    assert (hectares.low, hectares.high) == pytest.approx(limits, rel=0.01)
    assert hectares.high >= 21_158 + 6_158
    assert sum(OLOFSSON.area(code).value for code in range(4)) == pytest.approx(900_000)


def test_accuracies_equal_the_ratio_estimator_applied_point_by_point():
    """With two strata mapped as ground."""
    sample = StratifiedCounts(
        np.array([[290, 2], [120, 30], [45, 105]]), np.array([970.0, 25, 5]), np.array([0, 0, 1])
    )
    truths = [np.repeat([0, 1], row) for row in sample.counts]

    def ratio(above, below):
        strata = [
            (size, above(truth, mapped) * 1.0, below(truth, mapped) * np.ones(len(truth)))
            for size, truth, mapped in zip(sample.sizes, truths, sample.mapped_as, strict=True)
        ]
        whole = sum(size * x.mean() for size, _, x in strata)
        value = sum(size * y.mean() for size, y, _ in strata) / whole
        variance = sum(size**2 * (y - value * x).var(ddof=1) / len(y) for size, y, x in strata)
        return pytest.approx((value, 1.96 * variance**0.5 / whole))

    for code in (0, 1):

        def both(truth, mapped, code=code):
            return (truth == code) & (mapped == code)

        precision, recall = sample.precision(code), sample.recall(code)
        assert (precision.value, precision.margin) == ratio(both, lambda _, mapped, code=code: mapped == code)
        assert (recall.value, recall.margin) == ratio(both, lambda truth, _, code=code: truth == code)
    overall = sample.overall_accuracy()
    assert (overall.value, overall.margin) == ratio(lambda truth, mapped: truth == mapped, lambda *_: 1)


@pytest.mark.parametrize("hits", [1, 3, 40, 150, 197])
def test_one_stratum_gives_jeffreys_interval(hits):
    cover = StratifiedCounts(np.array([[200 - hits, hits]]), np.ones(1), np.zeros(1, int)).area(1)
    assert (cover.low, cover.high) == pytest.approx(
        beta.ppf([0.025, 0.975], hits + 0.5, 200.5 - hits), abs=2e-4
    )


def test_unequal_weights_give_the_weighted_mean_and_its_linearised_error():
    rng = np.random.default_rng(0)
    weights = rng.choice([1.0, 9.0], 2000)
    truths = (rng.random(2000) < weights / 20).astype(int)
    counts, squared = effective_counts(np.zeros(2000, int), truths, weights, (1, 2))
    cover = StratifiedCounts(counts, np.ones(1), np.zeros(1, int), squared).area(1)
    mean = np.average(truths, weights=weights)
    assert cover.value == pytest.approx(mean)
    assert cover.margin == pytest.approx(
        1.96 * np.linalg.norm(weights * (truths - mean)) / weights.sum(), rel=0.002
    )


def test_a_stratum_without_points_may_be_anything():
    area = StratifiedCounts(np.array([[10**6, 0], [0, 0]]), np.array([99.0, 1]), np.arange(2)).area(1)
    assert (area.low, area.value, area.high) == pytest.approx((0, 1, 1), abs=0.001)


def test_a_sample_without_one_error_still_leaves_doubt():
    sample = StratifiedCounts(np.array([[200, 0], [0, 50]]), np.array([99.0, 1]), np.arange(2))
    assert sample.area(1).margin == 0
    assert sample.area(1).high > 2
    assert 0.9 < sample.precision(1).low < 0.96
    assert sample.recall(1).low < 0.5


def test_what_was_neither_mapped_nor_seen_has_no_accuracy():
    sample = StratifiedCounts(np.array([[200, 0]]), np.array([1.0]), np.array([0]))
    assert sample.precision(1) is None and sample.recall(1) is None
    assert sample.area(1).value == sample.area(1).low == 0 < sample.area(1).high
