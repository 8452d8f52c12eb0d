"""How well maps match labels, and what flatters that score."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from forage.classes import GROUND
from forage.display import Part, Table
from forage.figures.overlay import MAP_WORDING
from forage.scoring.confusion import Confusion, share
from forage.scoring.plants import (
    FOUND_SHARE,
    BoxScore,
    PlantScore,
    plant_counts,
    plant_sheet,
    presence_counts,
    presence_sheet,
)
from forage.scoring.report import Report, figure, named_scores, pooled

SPARSE_BELOW = 0.8
"""Ground labels are sparse if they cover less than this share of the ground."""


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """Maps against labels.

    The headline scores are of ground that the model was not trained on. Only where there is none are they of
    trained-on ground, and then `trained_on_only` says so.

    Attributes
    ----------
    unknown_labels
        Species that were labelled or seen on a picture whose map has no such class.
    surveyed
        Whether an extent was given, so that what lies outside it is not a gap in the labels.
    """

    unknown_labels: tuple[str, ...]
    surveyed: bool

    wording = MAP_WORDING

    @cached_property
    def unseen(self) -> Confusion:
        return pooled([tally.unseen for tally in self.tallies])

    @cached_property
    def trained_on(self) -> Confusion:
        return pooled([tally.trained_on for tally in self.tallies])

    @property
    def trained_on_only(self) -> bool:
        return self.trained_on.pixels > 0 and not self.unseen.pixels

    @property
    def confusion(self) -> Confusion:
        return self.trained_on if self.trained_on_only else self.unseen

    @property
    def pixels_no_data(self) -> int:
        return sum(tally.no_data for tally in self.tallies)

    @property
    def ground_labelled_share(self) -> float | None:
        """Labelled ground, as a share of that and the blank pixels together."""
        ground = int((self.unseen + self.trained_on).counts[GROUND].sum())
        return share(ground, ground + (0 if self.surveyed else sum(tally.blank for tally in self.tallies)))

    @property
    def sparse_ground(self) -> bool:
        return (self.ground_labelled_share or 0) < SPARSE_BELOW

    @cached_property
    def plants(self) -> list[PlantScore]:
        """Every labelled plant, trained on or not."""
        return [plant for tally in self.tallies for plant in tally.plants]

    @cached_property
    def boxes(self) -> list[BoxScore]:
        return [box for tally in self.tallies for box in tally.boxes]

    def to_dict(self) -> dict[str, Any]:
        pictures = [
            {"name": tally.name, "map": tally.judged[0], "labels": list(tally.labels)}
            | {"pixels_scored": scored.pixels, "mean_iou": scored.mean_iou}
            for tally in self.tallies
            for scored in [tally.trained_on if self.trained_on_only else tally.unseen]
        ]
        return self._scores(self.trained_on_only) | {
            "pixels_no_data": self.pixels_no_data,
            "trained_on": self._scores(trained_on=True) if self.trained_on.pixels else None,
            "trained_on_only": self.trained_on_only,
            "sparse_ground": self.sparse_ground,
            "ground_labelled_share": self.ground_labelled_share,
            "unknown_labels": list(self.unknown_labels),
            "pictures": pictures,
            "notes": self.cautions(),
            **self._provenance(),
        }

    def describe(self) -> list[Part]:
        scores = self._scores(self.trained_on_only)
        parts: list[Part] = [self._headline()]
        if self.confusion.pixels:
            parts.append(self._pixel_table(self.confusion))
        if rows := [(name, *counts.values())[:-1] for name, counts in scores["plants"]["classes"].items()]:
            parts.append(f"Plants. One is found if {FOUND_SHARE:.0%} or more of it is mapped as its species.")
            parts.append(Table(("class", "labelled", "found", "partly", "missed", "median share"), rows))
        if rows := [(name, *counts.values()) for name, counts in scores["presence"].items()]:
            parts.append("Transect boxes in which flowers were seen:")
            parts.append(Table(("class", "seen", "also mapped", "share", "mapped, not seen"), rows))
        if self.trained_on.pixels and not self.trained_on_only:
            parts.append("Apart, on ground that the model was trained on. This is not its accuracy.")
            parts.append(self._pixel_table(self.trained_on))
        return [*parts, "\n".join([*self.cautions(), *self._closing_lines()])]

    def cautions(self) -> list[str]:
        """What a reader must know before quoting the scores."""
        notes = []
        if self.trained_on_only:
            notes.append(
                "The model was trained on all of this ground, so these scores flatter it. "
                "Label ground that it hasn't seen."
            )
        elif self.trained_on.pixels:
            notes.append(f"{self.trained_on.pixels:,} pixels were trained on, and are scored apart.")
        if self.sparse_ground and self.ground_labelled_share and self.flower.recall is not None:
            notes.append(
                f"Only {100 * self.ground_labelled_share:.2g}% of the ground is labelled. False alarms on "
                "the rest go unseen, which flatters precision, F1 and IoU. "
                "Quote recall and the false-alarm rate."
            )
        elif not self.ground_labelled_share:
            notes.append("No ground is labelled, so false alarms go unseen. Quote recall only.")
        if self.unknown_labels:
            notes.append(
                f"The map has no class {', '.join(map(repr, self.unknown_labels))}, which counts as "
                "missed. If it is another name for a mapped species, list it in a --species table."
            )
        if unlabelled := [name for name, score in self.classes.items() if score.fp and score.recall is None]:
            notes.append(
                f"No pixel is labelled {', '.join(map(repr, unlabelled))}, so all of it counts as false."
            )
        if self.pixels_no_data:
            notes.append(
                f"{self.pixels_no_data:,} labelled pixels have no data in the map, and are left out."
            )
        return notes

    def sheets(self) -> dict[str, Table]:
        parts = [(False, self.unseen), (True, self.trained_on)]
        scores = [
            (name, trained_on, self.sparse_ground, *score.to_dict().values())
            for trained_on, confusion in parts
            for name, score in named_scores(confusion)
            if confusion.pixels
        ]
        by_picture = [
            (tally.name, name, trained_on, *score.to_dict().values())
            for tally in self.tallies
            for trained_on, confusion in [(False, tally.unseen), (True, tally.trained_on)]
            for name, score in named_scores(confusion)
            if confusion.pixels and len(self.tallies) > 1
        ]
        measures = self.flower.to_dict()
        return {
            "confusion": self._confusion_sheet(),
            "scores": Table(("class", "trained_on", "sparse_ground", *measures), scores),
            "pictures": Table(("picture", "class", "trained_on", *measures), by_picture),
            "plants": plant_sheet(self.plants),
            "presence": presence_sheet(self.boxes),
        }

    def _scores(self, trained_on: bool) -> dict[str, Any]:
        plants = [plant for plant in self.plants if plant.trained_on == trained_on]
        by_species = {name: [plant for plant in plants if plant.species == name] for name in self.classes}
        counts = {name: plant_counts(each) for name, each in by_species.items() if each}
        return (self.trained_on if trained_on else self.unseen).to_dict() | {
            "plants": plant_counts(plants) | {"classes": counts},
            "presence": presence_counts([box for box in self.boxes if box.trained_on == trained_on]),
        }

    def _headline(self) -> str:
        pictures = f", {len(self.tallies):,} pictures" * (len(self.tallies) > 1)
        recall, alarms = self.flower.recall, self.flower.false_alarm_rate
        robust = [] if recall is None else [f"flower recall {recall:.3f}"]
        robust += [] if alarms is None else [f"false alarms {alarms:.2%} of labelled ground"]
        if self.sparse_ground and robust:
            lead = ", ".join(robust).capitalize()
        else:
            lead = f"Mean IoU {figure(self.mean_iou)}"
        ground = ""
        if self.trained_on.pixels:
            ground = (
                " that the model was trained on" if self.trained_on_only else " that the model hasn't seen"
            )
        return (
            f"{' against '.join(self.sides)}{pictures}\n{lead}, on {self.confusion.pixels:,} pixels{ground}"
        )

    def _pixel_table(self, confusion: Confusion) -> Table:
        robust, flattered = ["recall", "false alarms %"], ["precision", "F1", "IoU"]
        if not self.ground_labelled_share:
            robust, flattered = ["recall"], []
        columns = [
            *(robust + flattered if self.sparse_ground else flattered[::-1] + robust),
            "TP",
            "FP",
            "FN",
        ]
        rows = []
        for name, score in named_scores(confusion):
            cells = score.to_dict() | {
                "false alarms %": score.false_alarm_rate and 100 * score.false_alarm_rate
            }
            rows.append((name, *(cells[column.lower()] for column in columns)))
        return Table(("class", *columns), rows)
