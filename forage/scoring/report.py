"""What the two kinds of comparison have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from forage.display import Result, Table
from forage.figures.overlay import Wording
from forage.labels import BlankRule
from forage.scoring.confusion import Confusion, Score
from forage.scoring.tally import Tally

ALL_SPECIES = "all-species"
ANY_FLOWER = "any flower"


@dataclass(frozen=True, repr=False)
class Report(Result):
    """Two sides, compared on every picture that they share.

    Attributes
    ----------
    sides
        The names of what is judged and of the labels.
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
    files: tuple[Path, ...]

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
        return self.confusion.species

    @property
    def flower(self) -> Score:
        return self.confusion.flower

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.sides[0]} and {self.sides[1]}: mean IoU {self.mean_iou}>"

    def confusion_png(self) -> bytes:
        from forage.figures.confusion import confusion_figure

        rows, columns = self.wording.truth, self.wording.judged
        return confusion_figure(self.confusion.classes, self.confusion.counts, rows=rows, columns=columns)

    def illustration(self) -> bytes:
        overlays = [
            path for path in self.files if path.name.endswith(f".{ALL_SPECIES}.png") and path.exists()
        ]
        return overlays[-1].read_bytes() if overlays and len(self.tallies) == 1 else self.confusion_png()

    def _confusion_sheet(self) -> Table:
        classes, counts = self.confusion.classes, self.confusion.counts.tolist()
        corner = f"{self.wording.truth} (rows) / {self.wording.judged} (columns)"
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
    """The species that either side has, and then all of them together if there are several."""
    present = [(name, score) for name, score in confusion.species.items() if score.iou is not None]
    return present + [(ANY_FLOWER, confusion.flower)] * (len(present) != 1)


def figure(value: float | None, style: str = ".3f") -> str:
    return "undefined" if value is None else format(value, style)
