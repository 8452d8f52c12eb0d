"""How a model did on ground that it had not seen. These scores travel in the model file."""

from dataclasses import dataclass
from statistics import fmean

from forage.display import Part, Table


@dataclass(frozen=True)
class SpeciesScore:
    """One species over all folds. A score is None where it is undefined.

    Attributes
    ----------
    false_alarm_rate
        The share of held-out ground that was mapped as the species.
    area_ratio
        Its mapped area over its labelled area.
    training_iou
        The final model's, on the labels that it learned from.
    """

    name: str
    iou: float | None
    precision: float | None
    recall: float | None
    false_alarm_rate: float | None
    area_ratio: float | None
    training_iou: float | None


@dataclass(frozen=True)
class Finding:
    """Something wrong with a model, in plain words, with its remedy. `kind` is for programs."""

    kind: str
    species: str | None
    message: str


@dataclass(frozen=True)
class Validation:
    """Pixel scores of maps of held-out ground, each made by a model fitted without it.

    Attributes
    ----------
    split
        What was kept whole in a fold: "group", "series", "picture" or "block".
    buffer_px
        No training label lay nearer than this to a held-out one.
    fold_mean_iou
        Each fold's own score.
    accuracy, always_ground_accuracy
        The share of pixels that were right, and that of a map that says ground everywhere.
    guessing_iou
        The most that a map which ignores the picture could expect.
    """

    split: str
    buffer_px: int
    species: tuple[SpeciesScore, ...]
    flower_iou: float | None
    fold_mean_iou: tuple[float, ...]
    accuracy: float
    always_ground_accuracy: float
    guessing_iou: float
    confusion: tuple[tuple[int, ...], ...]

    def __post_init__(self) -> None:
        if not self.fold_mean_iou:
            raise ValueError("its validation has no folds")

    @property
    def mean_iou(self) -> float:
        return fmean([score.iou for score in self.species if score.iou is not None] or [0])

    @property
    def training_mean_iou(self) -> float:
        return fmean([score.training_iou for score in self.species if score.training_iou is not None] or [0])

    @property
    def false_alarm_rate(self) -> dict[str, float | None]:
        return {score.name: score.false_alarm_rate for score in self.species}

    def describe(self) -> list[Part]:
        rows = [
            (s.name, s.iou, s.precision, s.recall, _percent(s.false_alarm_rate), s.area_ratio, s.training_iou)
            for s in self.species
        ]
        columns = ["species", "IoU", "precision", "recall", "false alarms %", "area ratio", "training IoU"]
        folds = self.fold_mean_iou
        count = f"{len(folds)} folds" if len(folds) > 1 else "one fold"
        spread = f" (folds {min(folds):.3f} to {max(folds):.3f})" if len(folds) > 1 else ""
        return [
            f"Held-out ground ({count} by {self.split}, {self.buffer_px} px apart):",
            Table(columns, rows),
            f"Mean IoU {self.mean_iou:.3f} held out{spread}, "
            f"{self.training_mean_iou:.3f} on the training labels, "
            f"{self.guessing_iou:.3f} by guessing.\n"
            f"{self.accuracy:.1%} of pixels are right. Always answering ground gets "
            f"{self.always_ground_accuracy:.1%} right, with IoU 0.",
        ]


def _percent(share: float | None) -> float | None:
    return None if share is None else 100 * share
