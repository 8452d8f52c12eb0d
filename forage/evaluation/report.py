"""How well maps match labels, or two labellers each other, and what flatters that score."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any, ClassVar

import numpy as np

from forage.classes import GROUND
from forage.evaluation.tally import FOUND_SHARE, BoxScore, PlantScore, Tally
from forage.figures.error_maps import LABELLER_WORDING, MAP_WORDING, Wording
from forage.labels.label_set import BlankRule
from forage.metrics import Confusion, Score, share
from forage.results import Part, Result, Table

ALL_SPECIES = "all-species"
ANY_FLOWER = "any flower"
SPARSE_BELOW = 0.8
"""Ground labels are sparse if they cover less than this share of the ground."""

_SIZES = ("small", "medium", "large")
_SIGNIFICANCE = 0.05
_PLANTS_SHOWN = 8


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
        return self.confusion.species

    @property
    def flower(self) -> Score:
        return self.confusion.flower

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.sides[0]} and {self.sides[1]}: mean IoU {self.mean_iou}>"

    def confusion_png(self) -> bytes:
        from forage.figures.error_maps import confusion_figure

        rows, columns = self.wording.reference, self.wording.predicted
        return confusion_figure(self.confusion.classes, self.confusion.counts, rows=rows, columns=columns)

    def illustration(self) -> bytes:
        overlays = [
            path for path in self.files if path.name.endswith(f".{ALL_SPECIES}.png") and path.exists()
        ]
        return overlays[-1].read_bytes() if overlays and len(self.tallies) == 1 else self.confusion_png()

    def _confusion_sheet(self) -> Table:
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
        return _pooled([tally.unseen for tally in self.tallies])

    @cached_property
    def trained_on(self) -> Confusion:
        return _pooled([tally.trained_on for tally in self.tallies])

    @property
    def trained_on_only(self) -> bool:
        return self.trained_on.pixels > 0 and not self.unseen.pixels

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
            {"name": tally.name, "map": tally.predicted_files[0], "labels": list(tally.reference_files)}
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
            parts.append("Apart, where the model was trained. This is not its accuracy.")
            parts.append(self._pixel_table(self.trained_on))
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
            for name, score in _named_scores(confusion)
            if confusion.pixels
        ]
        by_picture = [
            (tally.name, name, trained_on, *score.to_dict().values())
            for tally in self.tallies
            for trained_on, confusion in [(False, tally.unseen), (True, tally.trained_on)]
            for name, score in _named_scores(confusion)
            if confusion.pixels and len(self.tallies) > 1
        ]
        measures = self.flower.to_dict()
        return {
            "confusion": self._confusion_sheet(),
            "scores": Table(("class", "trained_on", "sparse_ground", *measures), scores),
            "pictures": Table(("picture", "class", "trained_on", *measures), by_picture),
            "plants": _plant_sheet(self.plants),
            "presence": _presence_sheet(self.boxes),
        }

    def _scores(self, trained_on: bool) -> dict[str, Any]:
        plants = [plant for plant in self.plants if plant.trained_on == trained_on]
        by_species = {name: [plant for plant in plants if plant.species == name] for name in self.classes}
        counts = {name: _plant_counts(each) for name, each in by_species.items() if each}
        return (self.trained_on if trained_on else self.unseen).to_dict() | {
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
            lead = f"Mean IoU {_number(self.mean_iou)}"
        which = ""
        if self.trained_on.pixels:
            which = (
                " that the model was trained on" if self.trained_on_only else " that the model hasn't seen"
            )
        return f"{' against '.join(self.sides)}{pictures}\n{lead}, on {self.confusion.pixels:,} pixels{which}"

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
        for name, score in _named_scores(confusion):
            cells = score.to_dict() | {
                "false alarms %": score.false_alarm_rate and 100 * score.false_alarm_rate
            }
            rows.append((name, *(cells[column.lower()] for column in columns)))
        return Table(("class", *columns), rows)


@dataclass(frozen=True, repr=False)
class Agreement(Report):
    """Two sets of labels, on the pixels that both vouch for.

    In the confusion matrix the first set has the columns and the second the rows. A plant is *disputed* if
    the other labeller gives less than half of it to the same species.

    Attributes
    ----------
    swapped
        The tallies with the sides exchanged, which hold the first labeller's plants.
    """

    swapped: tuple[Tally, ...] = ()

    wording = LABELLER_WORDING

    @cached_property
    def confusion(self) -> Confusion:
        return _pooled([tally.unseen for tally in self.tallies])

    @cached_property
    def plants(self) -> list[PlantScore]:
        """Both labellers' plants, where the other looked too. One that both drew is here twice."""
        both = [plant for tally in (*self.swapped, *self.tallies) for plant in tally.plants]
        return [plant for plant in both if plant.outcome != "not scored"]

    @cached_property
    def disputed(self) -> list[PlantScore]:
        """Largest first."""
        return sorted((plant for plant in self.plants if plant.outcome != "found"), key=lambda p: -p.pixels)

    @cached_property
    def by_size(self) -> list[dict[str, Any]]:
        """The plants in thirds by size, and how many of each third are disputed."""
        if not self.plants:
            return []
        in_metres = all(plant.area_m2 for plant in self.plants)
        sizes = np.array([plant.area_m2 if in_metres else plant.pixels for plant in self.plants])
        is_disputed = np.array([plant.outcome != "found" for plant in self.plants])
        thirds = np.searchsorted(np.quantile(sizes, [1 / 3, 2 / 3]), sizes)
        return [
            {
                "size": name,
                "up_to_m2" if in_metres else "up_to_pixels": sizes[members].max().item(),
                "plants": int(members.sum()),
                "disputed": int(is_disputed[members].sum()),
            }
            for third, name in enumerate(_SIZES)
            if (members := thirds == third).any()
        ]

    @property
    def mainly_small_plants(self) -> bool | None:
        """Whether the smallest third has most of the disputed plants, and more of them than chance gives."""
        from scipy.stats import hypergeom

        if not self.disputed:
            return None
        small, disputed = self.by_size[0], len(self.disputed)
        by_chance = hypergeom.sf(small["disputed"] - 1, len(self.plants), small["plants"], disputed)
        return bool(2 * small["disputed"] > disputed and by_chance < _SIGNIFICANCE)

    @property
    def differing_pixels(self) -> dict[str, int]:
        """The pixels on which the two differ, by cause."""
        flower = self.flower
        undrawn = sum(plant.pixels_as_ground for plant in self.disputed if plant.mostly == self._ground)
        # Overlapping chips can make plants count a pixel twice.
        undrawn = min(undrawn, flower.fp + flower.fn)
        return {
            "plants_that_only_one_drew": undrawn,
            "outlines": flower.fp + flower.fn - undrawn,
            "species": flower.tp - sum(score.tp for score in self.classes.values()),
        }

    def to_dict(self) -> dict[str, Any]:
        return self.confusion.to_dict() | {
            "first": self.sides[0],
            "second": self.sides[1],
            "differing_pixels": self.differing_pixels,
            "plants": len(self.plants),
            "disputed_plants": len(self.disputed),
            "by_size": self.by_size,
            "mainly_small_plants": self.mainly_small_plants,
            "pictures": [
                {
                    "name": tally.name,
                    "first": list(tally.predicted_files),
                    "second": list(tally.reference_files),
                }
                | {"pixels_scored": tally.unseen.pixels, "mean_iou": tally.unseen.mean_iou}
                for tally in self.tallies
            ],
            **self._provenance(),
        }

    def describe(self) -> list[Part]:
        headline = (
            f"Two sets of labels. First: {self.sides[0]}. Second: {self.sides[1]}.\n"
            f"Mean IoU {_number(self.mean_iou)} and kappa {_number(self.confusion.kappa)}, "
            f"on {self.confusion.pixels:,} pixels that both labelled"
        )
        parts: list[Part] = [headline, self._scores(), self._causes()]
        if self.disputed:
            columns = [key.replace("_", " ") for key in self.by_size[0]]
            parts.append(Table(columns, [list(third.values()) for third in self.by_size]))
            rows = [
                (
                    plant.file,
                    " ".join(map(str, plant.shapes)),
                    plant.column,
                    plant.row,
                    plant.species,
                    plant.mostly,
                )
                for plant in self.disputed[:_PLANTS_SHOWN]
            ]
            parts.append("The largest disputed plants:")
            parts.append(Table(("file", "shapes", "column", "row", "drawn as", "the other has"), rows))
        return [*parts, "\n".join(self._closing_lines())]

    def sheets(self) -> dict[str, Table]:
        return {
            "confusion": self._confusion_sheet(),
            "scores": self._scores(),
            "disputed": _plant_sheet(self.disputed),
        }

    @property
    def _ground(self) -> str:
        return self.confusion.classes[GROUND]

    def _scores(self) -> Table:
        rows = [
            (name, each.iou, each.kappa, each.tp, each.fp, each.fn)
            for name, each in _named_scores(self.confusion)
        ]
        return Table(("class", "IoU", "kappa", "both", "first only", "second only"), rows)

    def _causes(self) -> str:
        causes = self.differing_pixels
        if not (total := sum(causes.values())):
            return "They agree on every pixel."
        shares = (f"{cause.replace('_', ' ')} {share(pixels, total):.0%}" for cause, pixels in causes.items())
        plants = (
            f"Of {len(self.plants):,} plants, counting each labeller's, {len(self.disputed):,} are disputed"
        )
        if self.mainly_small_plants:
            plants += ", mainly small ones. Agree on the smallest plant worth drawing"
        elif self.disputed:
            plants += ", with no clear lean towards small ones"
        return f"They differ on {total:,} pixels: {', '.join(shares)}.\n{plants}."


def _pooled(confusions: Sequence[Confusion]) -> Confusion:
    return sum(confusions[1:], confusions[0])


def _named_scores(confusion: Confusion) -> list[tuple[str, Score]]:
    """The species that either side has, and then all of them together unless there is just one."""
    present = [(name, score) for name, score in confusion.species.items() if score.iou is not None]
    return present if len(present) == 1 else [*present, (ANY_FLOWER, confusion.flower)]


def _number(value: float | None) -> str:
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


def _plant_sheet(plants: Sequence[PlantScore]) -> Table:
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
