"""How well maps match labels, and what flatters that score."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

from forage.evaluation.base import Report, named_scores, plant_sheet, pooled, with_decimals
from forage.evaluation.leakage import gps_caution, namesake_caution
from forage.evaluation.tally import FOUND_SHARE, BoxScore, PlantScore, Tally
from forage.figures.error_maps import MAP_WORDING
from forage.metrics import Confusion, CountScore, mean_f1, share
from forage.results import Part, Table

SPARSE_BELOW = 0.8
"""Ground labels are sparse if they cover less than this share of the ground."""

_COUNT_COLUMNS = ("class", "labelled", "counted", "found", "precision", "recall", "F1", "count error", "bias")
_MARK_COLUMNS = ("class", "marks", "found", "recall", "share on its species", "false on drawn ground")
_COUNT_TERMS = (
    "Precision is the share of counted blooms that have a mark, recall the share of marks that were found,\n"
    "and F1 their balance. The count error is how far each picture's count is off; the bias, the total."
)
_PIXEL_TERMS = (
    "Precision is the share of the mapped area that is right, and recall the share of the labelled area\n"
    "that is found. IoU is their overlap: the area that both have, over the area that either has."
)


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """Maps against labels.

    The headline scores are of places that the model was not trained on. Only where there are none are they
    of trained-on places, and then `trained_on_only` says so.

    Attributes
    ----------
    surveyed
        Whether an extent was given, so that what lies outside it is not a gap in the labels.
    """

    surveyed: bool = False

    wording = MAP_WORDING

    @cached_property
    def unseen(self) -> Confusion:
        return pooled([tally.unseen for tally in self.tallies])

    @cached_property
    def trained_on(self) -> Confusion:
        return pooled([tally.trained_on for tally in self.tallies])

    @property
    def trained_on_only(self) -> bool:
        return self._has_any(trained_on=True) and not self._has_any(trained_on=False)

    @property
    def confusion(self) -> Confusion:
        return self.trained_on if self.trained_on_only else self.unseen

    @property
    def unknown_labels(self) -> tuple[str, ...]:
        """Species that were labelled or seen on a picture whose map has no such class."""
        return tuple(sorted({name for tally in self.tallies for name in tally.unknown_labels}))

    @property
    def pixels_no_data(self) -> int:
        return sum(tally.no_data for tally in self.tallies)

    @property
    def ground_labelled_share(self) -> float | None:
        """Labelled ground, as a share of that and the blank pixels together."""
        ground = sum(tally.ground for tally in self.tallies)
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
        return self._scores(self.trained_on_only) | {
            "pixels_no_data": self.pixels_no_data,
            "trained_on": self._scores(trained_on=True) if self._has_any(trained_on=True) else None,
            "trained_on_only": self.trained_on_only,
            "sparse_ground": self.sparse_ground,
            "ground_labelled_share": self.ground_labelled_share,
            "unknown_labels": list(self.unknown_labels),
            "pictures": [self._picture_scores(tally) for tally in self.tallies],
            "notes": self.cautions(),
            **self._provenance(),
        }

    def describe(self) -> list[Part]:
        scores = self._scores(self.trained_on_only)
        parts: list[Part] = [self._headline(), *self._bloom_tables(self.trained_on_only)]
        parts += self._pixel_table(self.confusion)
        if plants := scores["plants"]["classes"]:
            keys = ("labelled", "found", "partly_found", "missed", "median_share_found")
            rows = [(name, *(counts[key] for key in keys)) for name, counts in plants.items()]
            parts.append(f"Plants. One is found if {FOUND_SHARE:.0%} or more of it is mapped as its species.")
            parts.append(Table(("class", "labelled", "found", "partly", "missed", "median share"), rows))
        if rows := [(name, *counts.values()) for name, counts in scores["presence"].items()]:
            parts.append("Transect boxes in which flowers were seen:")
            parts.append(Table(("class", "seen", "also mapped", "share", "mapped, not seen"), rows))
        if self._has_any(trained_on=True) and not self.trained_on_only:
            parts.append("Apart, where the model was trained. This is not its accuracy.")
            parts += self._bloom_tables(trained_on=True)
            parts += self._pixel_table(self.trained_on)
        return [*parts, "\n".join([*self.cautions(), *self._closing_lines()])]

    def cautions(self) -> list[str]:
        """What a reader must know before quoting the scores."""
        notes = []
        if self.trained_on_only:
            notes.append(
                "The model was trained on all of this imagery, so these scores flatter it. "
                "Label places that it hasn't seen."
            )
        elif self.trained_on.pixels:
            notes.append(f"{self.trained_on.pixels:,} pixels were trained on, and are scored apart.")
        if namesakes := [tally.name for tally in self.tallies if tally.has_namesake]:
            notes.append(namesake_caution(namesakes))
        near = [tally.name for tally in self.tallies if tally.is_near_training]
        if near and not self.trained_on_only:
            notes.append(gps_caution(near))
        notes += self._label_cautions(self.tallies) + self._count_cautions() + self._ground_cautions()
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
            "presence": _presence_sheet(self.boxes),
            "counts": self._count_sheet(),
        }

    def _picture_scores(self, tally: Tally) -> dict[str, Any]:
        scored = tally.trained_on if self.trained_on_only else tally.unseen
        return {
            "name": tally.name,
            "map": tally.predicted_files[0],
            "labels": list(tally.reference_files),
            "pixels_scored": scored.pixels,
            "mean_iou": scored.mean_iou,
            "mean_f1": mean_f1(self._count_scores([tally], self.trained_on_only).values()),
        }

    def _has_any(self, trained_on: bool) -> bool:
        pixels = (self.trained_on if trained_on else self.unseen).pixels
        return pixels > 0 or any(tally.blooms.totals[int(trained_on)].any() for tally in self.tallies)

    def _ground_cautions(self) -> list[str]:
        if not self.confusion.pixels:
            return []
        if not self.ground_labelled_share:
            return ["No ground is labelled, so false alarms go unseen. Quote recall only."]
        if self.sparse_ground and self.flower.recall is not None:
            return [
                f"Only {100 * self.ground_labelled_share:.2g}% of the ground is labelled. False alarms on "
                "the rest go unseen, which flatters precision, F1 and IoU. "
                "Quote recall and the false-alarm rate."
            ]
        return []

    def _count_cautions(self) -> list[str]:
        notes = []
        marks = self._mark_scores(self.tallies, self.trained_on_only)
        counted = {name for tally in self.tallies for name in tally.counted}
        if uncounted := [name for name in marks if name not in counted]:
            notes.append(
                f"The map has no count of {', '.join(uncounted)}, so a mark is found if its pixel is mapped "
                "as its species, and too much mapped goes unseen. To count it, train on places where every "
                "bloom is marked."
            )
        if partly := [name for name in marks if name in counted and name not in self.counts]:
            notes.append(
                f"Nothing says that every bloom of {', '.join(partly)} is marked, so false ones go unseen "
                "and the count isn't tested. If they all are, pass --unlabelled ground or --extent."
            )
        if outlined := [name for name in self.counts if name not in marks and self.counts[name].labelled]:
            notes.append(f"Each outline of {', '.join(outlined)} is taken for one bloom.")
        return notes

    def _bloom_tables(self, trained_on: bool) -> list[Part]:
        parts: list[Part] = []
        counts = self._count_scores(self.tallies, trained_on)
        if rows := [(name, *score.to_dict().values()) for name, score in counts.items()]:
            parts += [Table(_COUNT_COLUMNS, rows), _COUNT_TERMS]
        marks = self._mark_scores(self.tallies, trained_on)
        rows = [
            (name, *score.values())
            for name, score in marks.items()
            if score["labelled"] > counts.get(name, CountScore()).labelled
        ]
        if rows:
            parts.append(Table(_MARK_COLUMNS, rows))
        return parts

    def _scores(self, trained_on: bool) -> dict[str, Any]:
        plants = [plant for plant in self.plants if plant.trained_on == trained_on]
        by_species = {name: [plant for plant in plants if plant.species == name] for name in self.classes}
        counts = {name: _plant_counts(each) for name, each in by_species.items() if each}
        return self._scores_dict(self.trained_on if trained_on else self.unseen, trained_on) | {
            "plants": _plant_counts(plants) | {"classes": counts},
            "presence": _presence_counts([box for box in self.boxes if box.trained_on == trained_on]),
        }

    def _headline(self) -> str:
        pictures = f", {len(self.tallies):,} pictures" if len(self.tallies) > 1 else ""
        recall, alarms = self.flower.recall, self.flower.false_alarm_rate
        robust = [] if recall is None else [f"flower recall {recall:.3f}"]
        robust += [] if alarms is None else [f"false alarms {alarms:.2%} of labelled ground"]
        if self.sparse_ground and robust:
            lead = ", ".join(robust).capitalize()
        else:
            lead = f"Mean IoU {with_decimals(self.mean_iou)}"
        seen = ""
        if self._has_any(trained_on=True):
            seen = " that the model was trained on" if self.trained_on_only else " that the model hasn't seen"
        lines = [f"{' against '.join(self.sides)}{pictures}"]
        marks = self._mark_scores(self.tallies, self.trained_on_only).values()
        if (total := sum(self.counts.values(), CountScore())).f1 is not None:
            lines.append(
                f"Counted {total.counted:,} blooms where {total.labelled:,} are labelled"
                f"{seen and ', in places'}{seen}: {total.labelled - total.found:,} missed and "
                f"{total.counted - total.found:,} false. Mean F1 {with_decimals(self.mean_f1)}, "
                f"count error {with_decimals(self.count_error)}"
            )
        elif marks:
            found, labelled = (sum(score[key] for score in marks) for key in ("found", "labelled"))
            lines.append(f"Found {found:,} of {labelled:,} marked blooms{seen}")
        if self.confusion.pixels or len(lines) == 1:
            lines.append(f"{lead}, on {self.confusion.pixels:,} pixels{seen}")
        return "\n".join(lines)

    def _pixel_table(self, confusion: Confusion) -> list[Part]:
        if not confusion.pixels:
            return []
        robust, flattered = ["recall", "false alarms %"], ["precision", "F1", "IoU"]
        if not self.ground_labelled_share:
            robust, flattered = ["recall"], []
        measures = robust + flattered if self.sparse_ground else flattered[::-1] + robust
        columns = [*measures, "TP", "FP", "FN"]
        rows = []
        for name, score in named_scores(confusion):
            cells = score.to_dict()
            cells["false alarms %"] = score.false_alarm_rate and 100 * score.false_alarm_rate
            rows.append((name, *(cells[column.lower()] for column in columns)))
        return [Table(("class", *columns), rows), *([_PIXEL_TERMS] if flattered else [])]


def _plant_counts(plants: Sequence[PlantScore]) -> dict[str, Any]:
    scored = [plant for plant in plants if plant.outcome != "not scored"]
    outcomes = [plant.outcome for plant in scored]
    return {
        "labelled": len(scored),
        "found": outcomes.count("found"),
        "partly_found": outcomes.count("partly found"),
        "missed": outcomes.count("missed"),
        "median_share_found": median(plant.share_found for plant in scored) if scored else None,
        "not_scored": len(plants) - len(scored),
    }


def _presence_counts(boxes: Sequence[BoxScore]) -> dict[str, dict[str, Any]]:
    """For each species that was seen or mapped in a box with flowers, how often it was both, or only one."""
    boxes = [box for box in boxes if box.cover is not None]
    counts = {}
    for name in sorted({name for box in boxes for name in (*box.seen, *box.mapped)}):
        seen = sum(name in box.seen for box in boxes)
        both = sum(name in box.seen and name in box.mapped for box in boxes)
        counts[name] = {
            "seen": seen,
            "seen_and_mapped": both,
            "detection_rate": share(both, seen),
            "mapped_only": sum(name in box.mapped for box in boxes) - both,
        }
    return counts


def _presence_sheet(boxes: Sequence[BoxScore]) -> Table:
    rows = []
    for box in boxes:
        for name in dict.fromkeys([*box.seen, *box.mapped]):
            mapped = (None, None) if box.cover is None else (name in box.mapped, box.cover.get(name, 0.0))
            rows.append((box.picture, box.name, name, name in box.seen, *mapped, box.trained_on))
    return Table(("picture", "box", "species", "seen", "mapped", "mapped_cover", "trained_on"), rows)
