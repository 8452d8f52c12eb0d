"""How well two labellers agree, and on what they differ."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from forage.classes import GROUND
from forage.evaluation.base import Report, named_scores, plant_sheet, pooled, with_decimals
from forage.evaluation.tally import PlantScore, Tally
from forage.figures.error_maps import LABELLER_WORDING
from forage.metrics import Confusion, CountScore, share
from forage.results import Part, Table

_SIZES = ("small", "medium", "large")
_SIGNIFICANCE = 0.05
_PLANTS_SHOWN = 8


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
        return pooled([tally.unseen for tally in self.tallies])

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
        return self._scores_dict(self.confusion, trained_on=False) | {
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
                    "pixels_scored": tally.unseen.pixels,
                    "mean_iou": tally.unseen.mean_iou,
                }
                for tally in self.tallies
            ],
            "notes": self.cautions(),
            **self._provenance(),
        }

    def describe(self) -> list[Part]:
        parts: list[Part] = [f"Two sets of labels. First: {self.sides[0]}. Second: {self.sides[1]}."]
        parts += self._describe_blooms()
        if self.confusion.pixels:
            overlap = (
                f"Mean IoU {with_decimals(self.mean_iou)} and kappa {with_decimals(self.confusion.kappa)}, "
                f"on {self.confusion.pixels:,} pixels that both labelled. Both are 1 for full agreement."
            )
            parts += [overlap, self._scores(), self._causes()]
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
        return [*parts, "\n".join([*self.cautions(), *self._closing_lines()])]

    def sheets(self) -> dict[str, Table]:
        return {
            "confusion": self._confusion_sheet(),
            "scores": self._scores(),
            "disputed": plant_sheet(self.disputed),
            "counts": self._count_sheet(),
        }

    def cautions(self) -> list[str]:
        return self._label_cautions([*self.tallies, *self.swapped])

    def _describe_blooms(self) -> list[Part]:
        if rows := [(name, s.counted, s.labelled, s.found, s.f1) for name, s in self.counts.items()]:
            total = sum(self.counts.values(), CountScore())
            return [
                f"Of the blooms that they marked, {total.found:,} are the same, "
                f"{total.counted - total.found:,} are the first's alone and {total.labelled - total.found:,} "
                f"the second's. Mean F1 {with_decimals(self.mean_f1)}",
                Table(("class", "first", "second", "both", "F1"), rows),
            ]
        first, second = (self._mark_scores(each, trained_on=False) for each in (self.swapped, self.tallies))
        if not (first or second):
            return []
        none = {"labelled": 0, "found": 0}
        sides = {name: (first.get(name, none), second.get(name, none)) for name in first | second}
        marked = [
            (name, one["labelled"], other["labelled"], other["found"]) for name, (one, other) in sides.items()
        ]
        return [
            "Nothing says that both marked every bloom, so those that one left out are no disagreement.",
            Table(("class", "first", "second", "both"), marked),
        ]

    @property
    def _ground(self) -> str:
        return self.confusion.classes[GROUND]

    def _scores(self) -> Table:
        rows = [
            (name, each.iou, each.kappa, each.tp, each.fp, each.fn)
            for name, each in named_scores(self.confusion)
            if self.confusion.pixels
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
