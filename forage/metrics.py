"""Pixel counts of truth against map, and every score that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND, UNKNOWN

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
    def ground(self) -> Score:
        return self._score([GROUND])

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
        false_alarm_rate = None if inside[GROUND] else share(int(ground[inside].sum()), int(ground.sum()))
        return Score(tp, fp, fn, self.pixels - tp - fp - fn, false_alarm_rate)


def _kappa(counts: list[list[int]]) -> float | None:
    # Python's integers: the square of a few gigapixels overflows int64.
    total = sum(map(sum, counts))
    agreed = sum(row[code] for code, row in enumerate(counts))
    by_chance = sum(
        sum(row) * sum(column) for row, column in zip(counts, zip(*counts, strict=True), strict=True)
    )
    return share(total * agreed - by_chance, total * total - by_chance)
