"""Pairing blooms with marks, against an assignment on the full table of distances."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from forage.metrics import CountScore, match_blooms, mean_f1, score_counts


def things(*rows):
    """From (code, column, row, width, height) rows."""
    codes, columns, rows, widths, heights = np.reshape(rows, (-1, 5)).T
    return SimpleNamespace(codes=np.uint8(codes), columns=columns, rows=rows, widths=widths, heights=heights)


def allowed(blooms, marks):
    across, down = abs(blooms.columns[:, None] - marks.columns), abs(blooms.rows[:, None] - marks.rows)
    in_box = (2 * across <= marks.widths) & (2 * down <= marks.heights)
    near = np.where(marks.widths > 0, in_box, np.hypot(across, down) <= 15)
    return near & (blooms.codes[:, None] == marks.codes)


@pytest.mark.parametrize("seed", range(5))
def test_it_pairs_as_many_as_an_assignment_does_and_only_where_allowed(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 80, (300, 2)) * rng.integers(2, size=(300, 1))
    marks = things(np.c_[rng.integers(1, 3, 300), rng.integers(300, size=(300, 2)), sizes])
    blooms = things(np.c_[rng.integers(1, 3, 280), rng.integers(300, size=(280, 2)), np.zeros((280, 2))])
    table = allowed(blooms, marks)
    mark_of = match_blooms(blooms, marks)
    paired = np.flatnonzero(mark_of >= 0)
    assert table[paired, mark_of[paired]].all()
    assert len(set(mark_of[paired])) == len(paired) == table[linear_sum_assignment(table, True)].sum()


def test_of_two_blooms_the_nearer_is_the_one_found():
    marks = things((1, 50, 50, 0, 0))
    for blooms, expected in ([(1, 60, 50, 0, 0), (1, 51, 50, 0, 0)], [-1, 0]), ([], []):
        assert match_blooms(things(*blooms), marks).tolist() == expected
        assert match_blooms(things(*blooms[::-1]), marks).tolist() == expected[::-1]
    assert match_blooms(marks, things()).tolist() == [-1]


def test_scores_worked_out_on_paper():
    marks = things((1, 0, 0, 0, 0), (1, 100, 0, 0, 0), (2, 200, 0, 0, 0))
    blooms = things((1, 9, 12, 0, 0), (1, 200, 0, 0, 0), (1, 100, 16, 0, 0))
    scores = score_counts(blooms, marks, 3)
    assert scores == [CountScore(), CountScore(2, 3, 1, 1), CountScore(1, 0, 0, 1)]
    assert (scores[1].precision, scores[1].recall, scores[1].bias) == (1 / 3, 0.5, 0.5)
    assert (mean_f1(scores), scores[2].precision) == (0.2, None)
    assert sum(scores, CountScore()).error == 2 / 3
