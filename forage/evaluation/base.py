"""What the reports of maps against labels, and of two labellers, have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from forage.evaluation.counts import count_score, mark_scores
from forage.evaluation.tally import PlantScore, Tally
from forage.figures.error_maps import Wording, confusion_figure
from forage.labels.label_set import BlankRule
from forage.metrics import Confusion, CountScore, Score, mean_f1
from forage.results import Result, Table

ALL_SPECIES = "all-species"
ANY_FLOWER = "any flower"


@dataclass(frozen=True, repr=False)
class Report(Result):
    """Two sides, compared on every picture that they share.

    Attributes
    ----------
    sides
        The names of the maps (or the first labels) and of the reference labels.
    tallies
        The counts on each picture.
    rules
        What each source's blank pixels were taken to be.
    unpaired
        A sentence for each map or label file that had no partner, and is in no score.
    files
        What was written.
    """

    sides: tuple[str, str]
    tallies: tuple[Tally, ...]
    rules: tuple[BlankRule, ...]
    unpaired: tuple[str, ...]
    files: tuple[Path, ...] = ()

    wording: ClassVar[Wording]

    @property
    @abstractmethod
    def confusion(self) -> Confusion:
        """The pixels behind the headline scores."""

    @abstractmethod
    def sheets(self) -> dict[str, Table]:
        """The tables to save, by name."""

    @property
    def mean_iou(self) -> float | None:
        return self.confusion.mean_iou

    @property
    def classes(self) -> dict[str, Score]:
        """Pixel scores. Those of a species that is labelled only by points or boxes are undefined."""
        return self._pixel_scores(self.confusion)

    @property
    def trained_on_only(self) -> bool:
        """Whether the scores are of places that the model was trained on, for lack of any other."""
        return False

    @property
    def counts(self) -> dict[str, CountScore]:
        """Of each counted species, where every bloom was marked."""
        return self._count_scores(self.tallies, self.trained_on_only)

    @property
    def mean_f1(self) -> float | None:
        return mean_f1(self.counts.values())

    @property
    def count_error(self) -> float | None:
        """How far the counts are off, summed over pictures and species, as a share of the marked blooms."""
        return sum(self.counts.values(), CountScore()).error

    @property
    def flower(self) -> Score:
        return self.confusion.flower

    def __repr__(self) -> str:
        score = f"mean F1 {self.mean_f1}" if self.counts else f"mean IoU {self.mean_iou}"
        return f"<{type(self).__name__} of {self.sides[0]} and {self.sides[1]}: {score}>"

    def confusion_png(self) -> bytes:
        rows, columns = self.wording.reference, self.wording.predicted
        return confusion_figure(self.confusion.classes, self.confusion.counts, rows=rows, columns=columns)

    def illustration(self) -> bytes | None:
        endings = f".{ALL_SPECIES}.png", ".blooms.png"
        overlays = [path for path in self.files if path.name.endswith(endings) and path.exists()]
        if overlays and len(self.tallies) == 1:
            return overlays[-1].read_bytes()
        return self.confusion_png() if self.confusion.pixels else None

    def _pixel_scores(self, confusion: Confusion) -> dict[str, Score]:
        unscored = frozenset.intersection(*(tally.marked for tally in self.tallies))
        return confusion.species | dict.fromkeys(sorted(unscored), Score(0, 0, 0, 0, None))

    def _count_scores(self, tallies: Sequence[Tally], trained_on: bool) -> dict[str, CountScore]:
        scores: dict[str, CountScore] = {}
        for tally in tallies:
            for name, totals in zip(tally.unseen.classes, tally.blooms.totals[int(trained_on)], strict=True):
                if name in tally.counted and (score := count_score(totals)).f1 is not None:
                    scores[name] = scores.get(name, CountScore()) + score
        return scores

    def _mark_scores(self, tallies: Sequence[Tally], trained_on: bool) -> dict[str, dict[str, Any]]:
        totals = np.sum([tally.blooms.totals[int(trained_on)] for tally in tallies], axis=0)
        marked = {name for tally in tallies for name in tally.marked}
        by_class = zip(self.confusion.classes, totals, strict=True)
        scores = {name: mark_scores(own) for name, own in by_class if name in marked}
        return {name: score for name, score in scores.items() if score["labelled"]}

    def _scores_dict(self, confusion: Confusion, trained_on: bool) -> dict[str, Any]:
        counts = self._count_scores(self.tallies, trained_on)
        return confusion.to_dict() | {
            "classes": {name: score.to_dict() for name, score in self._pixel_scores(confusion).items()},
            "mean_f1": mean_f1(counts.values()),
            "count_error": sum(counts.values(), CountScore()).error,
            "counts": {name: score.to_dict() for name, score in counts.items()},
            "marks": self._mark_scores(self.tallies, trained_on),
        }

    def _count_sheet(self) -> Table:
        counts = [
            (tally.name, name, trained_on, *score.to_dict().values())
            for tally in self.tallies
            for trained_on in (False, True)
            for name, score in self._count_scores([tally], trained_on).items()
        ]
        return Table(("picture", "class", "trained_on", *CountScore().to_dict()), counts)

    def _label_cautions(self, tallies: Sequence[Tally]) -> list[str]:
        notes = []
        if drafted := sum(tally.drafted for tally in tallies):
            notes.append(
                f"Some labels ({drafted:,} of the files) began as a model's predictions. What the labeller "
                "didn't think to correct counts as right, so these scores may flatter. For a score to "
                "publish, label some places from scratch."
            )
        if marked := sorted({name for tally in tallies for name in tally.marked}):
            notes.append(
                f"Points and boxes don't say which pixels are flower, so the pixels of {', '.join(marked)} "
                "are not scored where they are used."
            )
        return notes

    def _confusion_sheet(self) -> Table:
        if not self.confusion.pixels:
            return Table((), ())
        classes, counts = self.confusion.classes, self.confusion.counts.tolist()
        corner = f"{self.wording.reference} (rows) / {self.wording.predicted} (columns)"
        return Table((corner, *classes), [(name, *row) for name, row in zip(classes, counts, strict=True)])

    def _provenance(self) -> dict[str, Any]:
        return {
            "unlabelled": [vars(rule) for rule in self.rules],
            "unpaired": list(self.unpaired),
            "files": [str(path) for path in self.files],
        }

    def _closing_lines(self) -> list[str]:
        lines = [str(rule) for rule in self.rules]
        if self.unpaired:
            lines.append(
                f"Left out for lack of a partner: {len(self.unpaired):,}. The first: {self.unpaired[0]}"
            )
        if self.files:
            lines.append(f"Wrote {len(self.files):,} files to {self.files[0].parent}")
        return lines


def pooled(confusions: Sequence[Confusion]) -> Confusion:
    return sum(confusions[1:], confusions[0])


def named_scores(confusion: Confusion) -> list[tuple[str, Score]]:
    """The species that either side has, and then all of them together unless there is just one."""
    present = [(name, score) for name, score in confusion.species.items() if score.iou is not None]
    return present if len(present) == 1 else [*present, (ANY_FLOWER, confusion.flower)]


def with_decimals(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


def plant_sheet(plants: Sequence[PlantScore]) -> Table:
    columns = [*(field.name for field in fields(PlantScore)), "share_found", "outcome"]
    rows = [[getattr(plant, column) for column in columns] for plant in plants]
    for row, plant in zip(rows, plants, strict=True):
        row[columns.index("shapes")] = " ".join(map(str, plant.shapes))
    return Table(columns, rows)
