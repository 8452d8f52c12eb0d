"""The interface that every kind of model meets: `Learner`, `Predictor` and `Prediction`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.models.file import NewerFile, State
from forage.results import Part

if TYPE_CHECKING:
    from forage.dataset.prepare import Dataset
    from forage.dataset.splits import Fold
    from forage.models.inspection import Inspector

Slices = tuple[slice, slice]
"""Rows and columns of an array."""
Fitted = TypeVar("Fitted")

_KINDS: dict[str, type["Predictor"]] = {}
_BUILT_IN_KINDS = {"windows": "forage.models.window.predictor", "deep": "forage.models.deep.predictor"}


@dataclass(frozen=True, eq=False)
class Blooms:
    """Counted blooms, one at each index of the arrays. Pixel i spans the positions from i to i + 1."""

    codes: NDArray[np.uint8]
    columns: NDArray[np.float64]
    rows: NDArray[np.float64]
    probability: NDArray[np.float32]

    @classmethod
    def none(cls) -> "Blooms":
        return cls(np.empty(0, np.uint8), np.empty(0), np.empty(0), np.empty(0, np.float32))

    @classmethod
    def joined(cls, parts: Sequence["Blooms"]) -> "Blooms":
        arrays = (vars(part).values() for part in (cls.none(), *parts))
        return cls(*map(np.concatenate, zip(*arrays, strict=True)))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, chosen: NDArray | slice) -> "Blooms":
        return Blooms(self.codes[chosen], self.columns[chosen], self.rows[chosen], self.probability[chosen])

    def shifted(self, columns: float, rows: float) -> "Blooms":
        return replace(self, columns=self.columns + columns, rows=self.rows + rows)

    def within(self, window: Window) -> "Blooms":
        """Those whose centres lie in a window. Windows that tile a picture share its blooms out."""
        (top, bottom), (left, right) = window.toranges()
        return self[
            (left <= self.columns) & (self.columns < right) & (top <= self.rows) & (self.rows < bottom)
        ]


@dataclass(frozen=True, eq=False)
class Prediction:
    """What a predictor makes of the core of a block.

    Attributes
    ----------
    species
        (height, width) class codes, ``NO_DATA`` where the pixel isn't valid.
    layers
        By name, (bands, rows, columns) values for each cell, and NaN in a cell without valid pixels. Cells
        are ``stride_px`` square, from the core's corner. There is always "probability" and "unfamiliarity".
    blooms
        Of the counted species. Positions are measured from the core's corner, and lie inside it.
    """

    species: NDArray[np.uint8]
    layers: Mapping[str, NDArray[np.float32]]
    blooms: Blooms = field(default_factory=Blooms.none)

    @property
    def probability(self) -> NDArray[np.float32]:
        """(classes, rows, columns) the share of each cell that each class is expected to cover."""
        return self.layers["probability"]

    @property
    def unfamiliarity(self) -> NDArray[np.float32]:
        """(rows, columns) how unlike the training data each cell is."""
        return self.layers["unfamiliarity"][0]


def is_unfamiliar(unfamiliarity: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Unfamiliarity is a multiple of the limit that the model was given in training."""
    return unfamiliarity > 1


class Predictor(ABC):
    """A pure, picklable and thread-safe function from pixels to a `Prediction`.

    Defining a subclass with a `kind` of its own is all it takes for model files of that kind to open.
    """

    kind: ClassVar[str]
    state_version: ClassVar[int] = 1
    """Goes up whenever an older forage would misread `state`."""
    relative_cost: ClassVar[float] = 1
    """About how many times longer than the default model it takes. Costly kinds are tried on less imagery."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    @property
    @abstractmethod
    def class_count(self) -> int:
        """Ground and the species."""

    @property
    @abstractmethod
    def stride_px(self) -> int:
        """The side of a cell."""

    @property
    @abstractmethod
    def alignment_px(self) -> int:
        """Cores start on multiples of this, itself a multiple of the stride."""

    @property
    @abstractmethod
    def halo_px(self) -> int:
        """How far outside a core the pixels still matter. A block starts just this far before its core."""

    @property
    def context_px(self) -> int:
        """The side of the square from which one pixel's class is chiefly decided."""
        return 2 * self.halo_px

    @property
    def counted(self) -> tuple[int, ...]:
        """The codes of the species whose blooms are counted."""
        return ()

    @abstractmethod
    def predict(
        self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_], core: Slices | None = None
    ) -> Prediction:
        """Classify the `core` (default: all) of a (3, height, width) block.

        Whatever lies outside the block counts as no data, so a block at the rim needs no padding.
        """

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """All that `from_state` needs: numbers, text, arrays and bytes, in dictionaries and lists."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: State) -> Self:
        """Read any version of `state` up to the present one. Raises ValueError if it is unsound."""

    def stored(self) -> dict[str, Any]:
        """Its state, with the kind and version that say how to read it."""
        return {"kind": self.kind, "version": self.state_version, **self.state()}

    @classmethod
    def restored(cls, stored: State) -> Self:
        kind, version = stored.get("kind", str), stored.get("version", int)
        if kind in _BUILT_IN_KINDS:
            import_module(_BUILT_IN_KINDS[kind])
        if kind not in _KINDS or version > _KINDS[kind].state_version:
            raise NewerFile(f"a {kind!r} model of version {version}")
        if not issubclass(found := _KINDS[kind], cls):
            raise TypeError(f"it has a {kind!r} predictor in the wrong place")
        return found.from_state(stored)

    def inspector(self) -> "Inspector[Any]":
        """How `audit` and `explain` look into it. By default, as a black box."""
        from forage.models.inspection import Inspector

        return Inspector(self)

    def learner(self) -> "Learner | None":
        """One that fits predictors like this one, if that is quick enough to do fold by fold."""
        return None

    def warm_learner(self, recalibrate: bool = True) -> "Learner | None":
        """One that goes on from this very predictor, on labels of the same classes, if this kind can.

        Unless told to `recalibrate`, it may save time by keeping this one's calibration.
        """
        return None

    def describe(self) -> list[Part]:
        """What this kind adds to its model's description."""
        return []

    def to_dict(self) -> dict[str, Any]:
        """What this kind adds to its model's JSON."""
        return {}

    def illustration(self) -> bytes | None:
        """A PNG of how it was fitted."""
        return None


class Learner(ABC, Generic[Fitted]):
    """Fits one kind of predictor, in two steps: each fold is fitted, and then calibrated by the others."""

    fits_side_by_side: ClassVar[bool] = True
    """Otherwise the folds are fitted in turn, in the calling thread, and the final model last."""

    @property
    @abstractmethod
    def context_px(self) -> int:
        """As its predictors'. Held-out labels lie at least this far from training labels."""

    def affordable_folds(self, dataset: "Dataset") -> Sequence["Fold"]:
        return dataset.split.folds

    def with_effort(self, share: float) -> Self:
        """A learner that spends about this share of the time, if this kind can be hurried."""
        return self

    @abstractmethod
    def fit(self, fold: "Fold", classes: Sequence[str], rng: np.random.Generator) -> Fitted:
        """Learn from the training tiles alone. The held-out ones may be predicted, for others' calibration.

        The final model's fold has every tile for training, and none held out.
        """

    @abstractmethod
    def calibrate(self, fitted: Fitted, others: Sequence[Fitted], dataset: "Dataset") -> Predictor:
        """Place the decisions of `fitted` by how any `others` did on their held-out tiles."""


def bounded(core: Slices | None, shape: tuple[int, ...]) -> Slices:
    """A `predict` call's core, with its starts and stops spelled out."""
    rows, columns = core or np.s_[:, :]
    return slice(*rows.indices(shape[0])[:2]), slice(*columns.indices(shape[1])[:2])
