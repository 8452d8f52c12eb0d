"""Maps against labels, by pixel and by bloom, and every score that follows from those counts."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from statistics import fmean
from typing import Any, Protocol, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND, UNKNOWN

REACH_PX = 15
"""How far from a clicked point a bloom may be counted."""

_ROUNDING_PX = 1e-6
# OpenCV counts several times as fast as np.bincount, but answers in float32.
_EXACT_IN_FLOAT32 = 2**24


def count_pairs(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.int64]:
    """How often each pair of codes occurs in two arrays of one shape, as a (256, 256) table."""
    if first.shape != second.shape:
        raise ValueError(f"codes of shape {first.shape} can't be paired with {second.shape}")
    rows, columns = (np.asarray(codes, np.uint8).reshape(1, -1) for codes in (first, second))
    pairs = np.zeros((256, 256), np.int64)
    for start in range(0, first.size, _EXACT_IN_FLOAT32):
        part = np.s_[:, start : start + _EXACT_IN_FLOAT32]
        counts = cv2.calcHist([rows[part], columns[part]], [0, 1], None, [256, 256], [0, 256, 0, 256])
        pairs += counts.astype(np.int64)
    return pairs


def share(part: float, whole: float) -> float | None:
    """`part` over `whole`, undefined where there is no whole."""
    return part / whole if whole else None


@dataclass(frozen=True)
class Score:
    """One class against all the others. A score without a denominator is ``None``.

    Attributes
    ----------
    tp, fp, fn, tn
        Pixels of the class on both sides, in the map alone, in the truth alone, and in neither.
    false_alarm_rate
        The share of true ground that the map gives to the class. Unlike precision, it doesn't depend on
        how much of the ground was labelled.
    """

    tp: int
    fp: int
    fn: int
    tn: int
    false_alarm_rate: float | None

    @property
    def precision(self) -> float | None:
        return share(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> float | None:
        return share(self.tp, self.tp + self.fn)

    @property
    def f1(self) -> float | None:
        return share(2 * self.tp, 2 * self.tp + self.fp + self.fn)

    @property
    def iou(self) -> float | None:
        return share(self.tp, self.tp + self.fp + self.fn)

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa: 1 is full agreement, 0 what chance would give."""
        return _kappa([[self.tn, self.fp], [self.fn, self.tp]])

    def to_dict(self) -> dict[str, Any]:
        names = ("tp", "fp", "fn", "precision", "recall", "f1", "iou", "false_alarm_rate", "kappa")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, eq=False)
class Confusion:
    """Pixel counts, a row for each true class and a column for each mapped one. Ground is first.

    >>> truth, mapped = np.uint8([0, 0, 1, 1, 255]), np.uint8([0, 1, 1, 1, 1])
    >>> Confusion.from_codes(["ground", "poppy"], truth, mapped).counts.tolist()
    [[1, 1], [0, 2]]
    """

    classes: tuple[str, ...]
    counts: NDArray[np.int64]

    def __post_init__(self) -> None:
        counts = np.array(self.counts, np.int64).reshape(len(self.classes), len(self.classes))
        counts.flags.writeable = False
        object.__setattr__(self, "classes", tuple(self.classes))
        object.__setattr__(self, "counts", counts)

    @classmethod
    def empty(cls, classes: Sequence[str]) -> Self:
        return cls(tuple(classes), np.zeros((len(classes), len(classes)), np.int64))

    @classmethod
    def from_codes(cls, classes: Sequence[str], truth: NDArray[np.uint8], mapped: NDArray[np.uint8]) -> Self:
        """Count two arrays of codes into `classes`, leaving out pixels that are 255 in either."""
        pairs = count_pairs(truth, mapped)[:UNKNOWN, :UNKNOWN]
        counts = pairs[: len(classes), : len(classes)]
        if counts.sum() != pairs.sum():
            raise ValueError(f"found codes beyond the {len(classes)} classes")
        return cls(tuple(classes), counts)

    def __add__(self, other: Self) -> Self:
        if self.classes != other.classes:
            raise ValueError(f"can't add counts of {other.classes} to counts of {self.classes}")
        return type(self)(self.classes, self.counts + other.counts)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Confusion)
            and self.classes == other.classes
            and np.array_equal(self.counts, other.counts)
        )

    @property
    def pixels(self) -> int:
        return int(self.counts.sum())

    @property
    def species(self) -> dict[str, Score]:
        """Each species against everything else."""
        return {name: self._score([code]) for code, name in enumerate(self.classes) if code != GROUND}

    @property
    def flower(self) -> Score:
        """Any species against ground: a flower of the wrong species still counts as found."""
        return self._score(range(1, len(self.classes)))

    @property
    def mean_iou(self) -> float | None:
        """The mean over the species present on either side."""
        present = [score.iou for score in self.species.values() if score.iou is not None]
        return fmean(present) if present else None

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa over all classes, ground included."""
        return _kappa(self.counts.tolist())

    def to_dict(self) -> dict[str, Any]:
        return {
            "pixels_scored": self.pixels,
            "mean_iou": self.mean_iou,
            "kappa": self.kappa,
            "flower": self.flower.to_dict(),
            "classes": {name: score.to_dict() for name, score in self.species.items()},
            "confusion": {"classes": list(self.classes), "counts": self.counts.tolist()},
        }

    def _score(self, codes: Sequence[int]) -> Score:
        inside = np.isin(np.arange(len(self.classes)), codes)
        tp = int(self.counts[inside][:, inside].sum())
        fp = int(self.counts[:, inside].sum()) - tp
        fn = int(self.counts[inside].sum()) - tp
        ground = self.counts[GROUND]
        false_alarm_rate = share(int(ground[inside].sum()), int(ground.sum()))
        return Score(tp, fp, fn, self.pixels - tp - fp - fn, false_alarm_rate)


class Points(Protocol):
    """Things of several species at continuous pixel positions, such as `Blooms` and `Marks`."""

    @property
    def codes(self) -> NDArray[np.uint8]: ...
    @property
    def columns(self) -> NDArray[np.floating]: ...
    @property
    def rows(self) -> NDArray[np.floating]: ...


class Boxes(Points, Protocol):
    """`Points` that are the centres of boxes, such as `Marks`. A box without a size is a clicked point."""

    @property
    def widths(self) -> NDArray[np.floating]: ...
    @property
    def heights(self) -> NDArray[np.floating]: ...


def match_blooms(blooms: Points, marks: Boxes, reach_px: float = REACH_PX) -> NDArray[np.intp]:
    """Pair as many blooms as can be with marks of their species, one to one.

    A bloom may pair with a box that it lies in, or a point within `reach_px`. Nearer blooms are tried first.

    Returns
    -------
    ndarray
        For each bloom, the index of its mark, or -1.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching

    shape = len(marks.codes), len(blooms.codes)
    if 0 in shape:
        return np.full(shape[1], -1, np.intp)
    mark, bloom, distance = possible_pairs(blooms, marks, reach_px)
    order = np.lexsort((distance, mark))
    starts = np.searchsorted(mark[order], np.arange(shape[0] + 1))
    graph = csr_array((np.ones(len(order), np.bool_), bloom[order], starts), shape)
    return maximum_bipartite_matching(graph, perm_type="row").astype(np.intp)


@dataclass(frozen=True)
class CountScore:
    """Counted blooms against marks, where every bloom was marked. A score without a denominator is ``None``.

    >>> total = CountScore.of(10, counted=12, found=9) + CountScore.of(10, counted=8, found=8)
    >>> total.f1, total.bias, total.error
    (0.85, 0.0, 0.2)

    Attributes
    ----------
    labelled, counted, found
        Marks, blooms, and pairs of the two.
    miscounted
        How far `counted` is from `labelled`, summed over pictures so that their errors don't cancel.
    """

    labelled: int = 0
    counted: int = 0
    found: int = 0
    miscounted: int = 0

    @classmethod
    def of(cls, labelled: int, counted: int, found: int) -> Self:
        """The score of one species on one picture."""
        return cls(int(labelled), int(counted), int(found), abs(int(counted) - int(labelled)))

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def precision(self) -> float | None:
        return share(self.found, self.counted)

    @property
    def recall(self) -> float | None:
        return share(self.found, self.labelled)

    @property
    def f1(self) -> float | None:
        return share(2 * self.found, self.labelled + self.counted)

    @property
    def error(self) -> float | None:
        """How far a picture's count is typically off, as a share of the labelled blooms."""
        return share(self.miscounted, self.labelled)

    @property
    def bias(self) -> float | None:
        """How far the total is too high, as a share of the labelled blooms."""
        return share(self.counted - self.labelled, self.labelled)

    def to_dict(self) -> dict[str, Any]:
        names = ("labelled", "counted", "found", "precision", "recall", "f1", "error", "bias")
        return {name: getattr(self, name) for name in names}


def score_counts(blooms: Points, marks: Boxes, class_count: int) -> list[CountScore]:
    """The score of one picture's blooms, by class code."""
    is_found = match_blooms(blooms, marks) >= 0
    groups = marks.codes, blooms.codes, blooms.codes[is_found]
    return list(map(CountScore.of, *(np.bincount(codes, minlength=class_count) for codes in groups)))


def mean_f1(scores: Iterable[CountScore]) -> float | None:
    """The mean over the species that were labelled or counted."""
    present = [score.f1 for score in scores if score.f1 is not None]
    return fmean(present) if present else None


def possible_pairs(
    blooms: Points, marks: Boxes, reach_px: float = REACH_PX
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
    """The mark, the bloom and their distance, for each pair that is allowed."""
    from scipy.spatial import KDTree

    if not (len(blooms.codes) and len(marks.codes)):
        return np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
    bloom_xy = np.column_stack([blooms.columns, blooms.rows]).astype(np.float64)
    mark_xy = np.column_stack([marks.columns, marks.rows]).astype(np.float64)
    half_sides = np.column_stack([marks.widths, marks.heights]) / 2
    is_point = half_sides.max(axis=1) == 0
    reach = np.where(is_point, reach_px, half_sides.max(axis=1)) + _ROUNDING_PX
    # Marks are searched for by size, or one huge box would make every mark's search as wide as its own.
    octaves = np.ceil(np.log2(np.maximum(reach, 1)))
    bloom_tree = KDTree(bloom_xy, balanced_tree=False)
    found = []
    for octave in np.unique(octaves):
        alike = np.flatnonzero(octaves == octave)
        near = KDTree(mark_xy[alike], balanced_tree=False).sparse_distance_matrix(
            bloom_tree, reach[alike].max(), p=np.inf, output_type="ndarray"
        )
        mark, bloom = alike[near["i"]], near["j"]
        offsets = np.abs(bloom_xy[bloom] - mark_xy[mark])
        distance = np.hypot(*offsets.T)
        is_inside = (offsets <= half_sides[mark] + _ROUNDING_PX).all(axis=1)
        allowed = np.where(is_point[mark], distance <= reach[mark], is_inside)
        allowed &= marks.codes[mark] == blooms.codes[bloom]
        found.append((mark[allowed], bloom[allowed], distance[allowed]))
    mark, bloom, distance = map(np.concatenate, zip(*found, strict=True))
    return mark, bloom, distance


def _kappa(counts: list[list[int]]) -> float | None:
    # Python's integers: the square of a few gigapixels overflows int64.
    total = sum(map(sum, counts))
    agreed = sum(row[code] for code, row in enumerate(counts))
    by_chance = sum(
        sum(row) * sum(column) for row, column in zip(counts, zip(*counts, strict=True), strict=True)
    )
    return share(total * agreed - by_chance, total * total - by_chance)
