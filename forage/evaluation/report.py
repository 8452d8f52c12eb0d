"""How well maps match labels, and what flatters that score."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any, ClassVar

import numpy as np

from forage.evaluation.counts import BloomTable
from forage.evaluation.leakage import namesake_caution
from forage.evaluation.tally import FOUND_SHARE, BoxScore, PlantScore, Tally
from forage.figures.error_maps import MAP_WORDING, Wording
from forage.labels.label_set import BlankRule
from forage.mapping.species_map import SpeciesMap
from forage.metrics import Confusion, CountScore, Score, mean_f1, share
from forage.results import Part, Result, Table

ALL_SPECIES = "all-species"
ANY_FLOWER = "any flower"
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
        from forage.figures.error_maps import confusion_figure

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
            blooms = tally.blooms[tally.blooms.trained_on == trained_on]
            for code, name in enumerate(tally.unseen.classes):
                if name in tally.counted and (score := blooms.count_score(code)).f1 is not None:
                    scores[name] = scores.get(name, CountScore()) + score
        return scores

    def _mark_scores(self, tallies: Sequence[Tally], trained_on: bool) -> dict[str, dict[str, Any]]:
        blooms = BloomTable.joined([each.blooms[each.blooms.trained_on == trained_on] for each in tallies])
        marked = {name for tally in tallies for name in tally.marked}
        scores = {
            name: blooms.mark_scores(code)
            for code, name in enumerate(self.confusion.classes)
            if name in marked
        }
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

    def _bloom_sheets(self) -> dict[str, Table]:
        counts = [
            (tally.name, name, trained_on, *score.to_dict().values())
            for tally in self.tallies
            for trained_on in (False, True)
            for name, score in self._count_scores([tally], trained_on).items()
        ]
        columns = ("picture", "species", "outcome", "column", "row", "x", "y", "file", "shape", "trained_on")
        return {
            "counts": Table(("picture", "class", "trained_on", *CountScore().to_dict()), counts),
            "blooms": Table(columns, [row for tally in self.tallies for row in self._bloom_rows(tally)]),
        }

    def _bloom_rows(self, tally: Tally) -> Iterator[tuple[Any, ...]]:
        blooms, places = tally.blooms, tally.blooms.places
        nowhere = np.full(len(blooms), None)
        xs, ys = (
            tally.grid.transform @ (places.columns, places.rows)
            if tally.grid.is_placed
            else (nowhere, nowhere)
        )
        columns = (
            np.full(len(blooms), tally.name, object),
            np.array(tally.unseen.classes, object)[places.codes],
            np.array(self.wording.blooms, object)[blooms.outcomes],
            places.columns.round(1),
            places.rows.round(1),
            xs,
            ys,
            places.files,
            np.where(places.numbers > 0, places.numbers, nowhere),
            blooms.trained_on,
        )
        return zip(*(column.tolist() for column in columns), strict=True)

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
        pictures = [
            {"name": tally.name, "map": tally.predicted_files[0], "labels": list(tally.reference_files)}
            | {"pixels_scored": scored.pixels, "mean_iou": scored.mean_iou}
            | {"mean_f1": mean_f1(self._count_scores([tally], self.trained_on_only).values())}
            for tally in self.tallies
            for scored in [tally.trained_on if self.trained_on_only else tally.unseen]
        ]
        return self._scores(self.trained_on_only) | {
            "pixels_no_data": self.pixels_no_data,
            "trained_on": self._scores(trained_on=True) if self._has_any(trained_on=True) else None,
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
        parts: list[Part] = [self._headline(), *self._bloom_tables(self.trained_on_only)]
        parts += self._pixel_table(self.confusion)
        if rows := [(name, *counts.values())[:-1] for name, counts in scores["plants"]["classes"].items()]:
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
        notes += self._label_cautions(self.tallies) + self._count_cautions()
        has_pixels = self.confusion.pixels > 0
        if (
            has_pixels
            and self.sparse_ground
            and self.ground_labelled_share
            and self.flower.recall is not None
        ):
            notes.append(
                f"Only {100 * self.ground_labelled_share:.2g}% of the ground is labelled. False alarms on "
                "the rest go unseen, which flatters precision, F1 and IoU. "
                "Quote recall and the false-alarm rate."
            )
        elif has_pixels and not self.ground_labelled_share:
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
            "presence": _presence_sheet(self.boxes),
            **self._bloom_sheets(),
        }

    def _has_any(self, trained_on: bool) -> bool:
        pixels = (self.trained_on if trained_on else self.unseen).pixels
        return pixels > 0 or any(trained_on in tally.blooms.trained_on for tally in self.tallies)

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
        return [Table(("class", *columns), rows), *([_PIXEL_TERMS] if flattered else [])]


def scored_tag(species_map: SpeciesMap) -> str:
    """How an overlay names its map: by content, so that it survives a move and not an edit."""
    with species_map.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def pooled(confusions: Sequence[Confusion]) -> Confusion:
    return sum(confusions[1:], confusions[0])


def named_scores(confusion: Confusion) -> list[tuple[str, Score]]:
    """The species that either side has, and then all of them together unless there is just one."""
    present = [(name, score) for name, score in confusion.species.items() if score.iou is not None]
    return present if len(present) == 1 else [*present, (ANY_FLOWER, confusion.flower)]


def with_decimals(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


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


def plant_sheet(plants: Sequence[PlantScore]) -> Table:
    columns = [*(field.name for field in fields(PlantScore)), "share_found", "outcome"]
    rows = [[getattr(plant, column) for column in columns] for plant in plants]
    for row, plant in zip(rows, plants, strict=True):
        row[columns.index("shapes")] = " ".join(map(str, plant.shapes))
    return Table(columns, rows)


def _presence_sheet(boxes: Sequence[BoxScore]) -> Table:
    rows = []
    for box in boxes:
        for name in dict.fromkeys([*box.seen, *box.mapped]):
            mapped = (None, None) if box.cover is None else (name in box.mapped, box.cover.get(name, 0.0))
            rows.append((box.picture, box.name, name, name in box.seen, *mapped, box.trained_on))
    return Table(("picture", "box", "species", "seen", "mapped", "mapped_cover", "trained_on"), rows)
