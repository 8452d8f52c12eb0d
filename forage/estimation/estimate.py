"""`estimate`: adjusted areas and accuracies from a filled sheet of check points."""

import logging
import os
from collections import Counter
from dataclasses import asdict, astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from forage.classes import GROUND
from forage.errors import SheetError
from forage.estimation.design import DESIGN_FILE, FIRST_SPECIES, Design
from forage.estimation.estimator import Interval, StratifiedCounts
from forage.figures.charts import area_figure
from forage.outputs import replacing_all
from forage.results import Part, Result, Table
from forage.tables.frames import Source, as_records, name_of, write_table
from forage.tables.schemas import SPECIES_HEADINGS, SpeciesTable, means_no_flowers, read_species
from forage.tables.sheet import SHEET_SUFFIXES, Sheet, read_sheet

log = logging.getLogger(__name__)


OTHER, UNSURE = "other", "unsure"

_MANY_UNSURE = 0.05
_COLUMNS = {"point": (), "species": (*SPECIES_HEADINGS, "answer", "truth"), "sample": ()}
_HAND_PICKED = (
    "Only the random points of `forage sample` can give an interval; score labels with `forage compare`."
)


def read_answers(
    source: Source, folder: Path | None, aliases: SpeciesTable
) -> tuple[Design, dict[str, int | None]]:
    """The design in `folder` (default: the sheet's own), and each point's true class.

    A flower that the map has no class for gets the code after its last. An unsure point gets None.
    """
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() not in SHEET_SUFFIXES:
        raise SheetError(f"{source} is not a sheet of check points. {_HAND_PICKED}")
    sheet = read_sheet(source, _COLUMNS, required=["species"])
    if not sheet.has("point", "sample"):
        raise SheetError(
            f"{sheet.name} lacks the 'point' and 'sample' columns of a sheet of check points. {_HAND_PICKED}"
        )
    path = (folder or sheet.folder) / DESIGN_FILE
    design = Design.read(path)
    points = _points(sheet, design, path)

    codes: dict[str, int | None] = {OTHER: len(design.classes), UNSURE: None, "?": None}
    codes |= {aliases.key(name): code for code, name in enumerate(design.classes)}
    answers = sheet.texts("species")
    choices = ", ".join([*design.classes, OTHER]) + f" or {UNSURE}"
    for index, answer in enumerate(answers):
        if not answer:
            blank = answers.count("")
            raise sheet.error(
                index, f"there is no answer ({blank} of {len(answers)} have none). Write {choices}."
            )
        if aliases.key(answer) not in codes and not means_no_flowers(answer):
            raise sheet.error(index, f"{answer!r} is none of the map's classes. Write {choices}.")
    truths = (codes.get(aliases.key(answer), GROUND) for answer in answers)
    return design, dict(zip(points, truths, strict=True))


def _points(sheet: Sheet, design: Design, path: Path) -> list[str]:
    """The point on each row. Every point must be there, once: leaving some out would bias the sample."""
    points, tag = [point.upper() for point in sheet.texts("point")], design.tag
    rows_of = Counter(points)
    for index, (point, sample) in enumerate(zip(points, sheet.texts("sample"), strict=True)):
        if point not in design.points:
            raise sheet.error(index, f"{point!r} is no point of this sample. Delete the row.")
        if sample.lower() != tag:
            raise sheet.error(
                index,
                f"this is from the sample {sample!r}, but {path} is of {tag!r}. Give its own --sample.",
            )
        if rows_of[point] > 1:
            raise sheet.error(index, f"{point} is on {rows_of[point]} rows. Keep one.")
    if missing := [point for point in design.points if point not in rows_of]:
        raise SheetError(
            f"{sheet.name} lacks {len(missing)} of the sample's points, such as {missing[0]}. "
            f"Put them back, and write {UNSURE} for any that can't be judged."
        )
    return points


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Result):
    """Areas adjusted for a map's errors, and its accuracy, with 95% intervals.

    Attributes
    ----------
    unsure
        How many points were left out because they couldn't be judged.
    files
        The table and the figure, where they were written.
    """

    design: Design
    sample: StratifiedCounts
    unsure: int
    files: tuple[Path, ...] = ()

    @property
    def unit(self) -> str:
        return "m2" if self.design.pixel_area_m2 else "px"

    @property
    def classes(self) -> list[str]:
        """The map's, and other flowers if any were seen."""
        others = [f"{OTHER} flowers"] if self.sample.counts[:, -1].any() else []
        return [*self.design.classes, *others]

    def area(self, code: int) -> Interval:
        return self.sample.cover(code).scaled(self.sample.sizes.sum())

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row a class. Precision is the user's accuracy, and recall the producer's."""
        rows, unit = [], self.unit
        for code, name in enumerate(self.classes):
            row = {"species": name, "points": self.sample.counts[:, code].sum()}
            row[f"mapped_{unit}"] = self.sample.sizes[self.sample.mapped_as == code].sum()
            row |= _cells(self.area(code), f"area_{unit}", f"{{}}_{unit}")
            row |= _cells(self.sample.precision(code), "precision", "precision_{}")
            row |= _cells(self.sample.recall(code), "recall", "recall_{}")
            rows.append(row)
        return pd.DataFrame(rows)

    def to_dict(self) -> dict[str, Any]:
        return {
            "map": self.design.map_name,
            "points": int(self.sample.counts.sum()),
            "unsure": self.unsure,
            "overall_accuracy": asdict(self.sample.overall_accuracy()),
            "classes": {row.pop("species"): row for row in as_records(self.table)},
            "files": list(map(str, self.files)),
        }

    def describe(self) -> list[Part]:
        unit, sample = self.unit, self.sample
        areas = self.table[
            ["species", "points", *(f"{x}_{unit}" for x in ("mapped", "area", "margin", "low", "high"))]
        ]
        scores = [
            (name, _score(sample.precision(code)), _score(sample.recall(code)))
            for code, name in enumerate(self.classes)
        ]
        left_out = f", leaving out {self.unsure} {UNSURE}" if self.unsure else ""
        notes = [
            f"Overall accuracy: {_score(sample.overall_accuracy())}",
            "± is 1.96 standard errors (Olofsson et al. 2014). Low to high is the 95% interval to publish: "
            "the same, widened where few points were the species.",
        ]
        if self.files:
            notes.append(f"Written: {', '.join(map(str, self.files))}")
        return [
            f"{self.design.map_name}, from {sample.counts.sum():,} check points{left_out}",
            Table(
                ("class", "points", f"mapped {unit}", f"adjusted {unit}", "±", "low", "high"),
                areas.to_numpy().tolist(),
            ),
            Table(("class", "precision (user's accuracy)", "recall (producer's accuracy)"), scores),
            "\n".join(notes),
        ]

    def illustration(self) -> bytes:
        species = self.table[GROUND + 1 :].rename(columns=lambda column: column.removesuffix(f"_{self.unit}"))
        colours = dict(zip(self.design.classes, self.design.colours, strict=True))
        return area_figure(self.design.map_name, species, colours, self.unit)


def estimate(
    sheet: Source, *, sample: str | os.PathLike[str] | None = None, species: Source | None = None
) -> Estimate:
    """Adjust a map's areas for its errors, by the stratified estimator of Olofsson et al. (2014).

    Parameters
    ----------
    sheet
        The sheet of `forage.sample`, filled in. For a file, ``NAME.estimate.csv`` and ``.png`` are
        written beside it.
    sample
        The folder that `forage.sample` made, if the sheet isn't in it.
    species
        A sheet of the codes and aliases that the answers use.

    Raises
    ------
    SheetError
        If a point is missing or has no answer, or the sheet isn't of a random sample.
    """
    result = read_estimate(sheet, None if sample is None else Path(sample), read_species(species))
    if isinstance(sheet, pd.DataFrame):
        return result
    files = tuple(Path(sheet).with_suffix(f".estimate.{suffix}") for suffix in ("png", "csv"))
    with replacing_all(files) as (figure, table):
        figure.write_bytes(result.illustration())
        write_table(table, result.table)
    return replace(result, files=files)


def read_estimate(sheet: Source, folder: Path | None, aliases: SpeciesTable) -> Estimate:
    design, answers = read_answers(sheet, folder, aliases)
    counts = np.zeros((len(design.stratum_pixels), len(design.classes) + 1), np.int64)
    for point, code in answers.items():
        if code is not None:
            counts[design.points[point], code] += 1
    sizes = np.array(design.stratum_pixels) * float(design.pixel_area_m2 or 1)
    mapped_as = np.maximum(np.arange(len(sizes)) - FIRST_SPECIES + 1, GROUND)
    drawn = np.bincount(list(design.points.values()), minlength=len(sizes))
    unsure = drawn - counts.sum(axis=1)
    for stratum in np.flatnonzero(unsure > _MANY_UNSURE * drawn):
        share = f"{unsure[stratum]} of {drawn[stratum]} points"
        finding = f"{name_of(sheet)}: {share} in a stratum of {design.classes[mapped_as[stratum]]} are unsure"
        if unsure[stratum] == drawn[stratum]:
            raise SheetError(f"{finding}, so no area can be estimated. Judge them.")
        log.warning("%s. The areas are biased if those differ from the rest.", finding)
    return Estimate(
        design, StratifiedCounts(counts[sizes > 0], sizes[sizes > 0], mapped_as[sizes > 0]), int(unsure.sum())
    )


def _cells(interval: Interval | None, name: str, pattern: str) -> dict[str, float]:
    columns = name, *map(pattern.format, ("margin", "low", "high"))
    return dict(zip(columns, astuple(interval) if interval else [np.nan] * 4, strict=True))


def _score(interval: Interval | None) -> str | None:
    return "{:.3f} ± {:.3f} ({:.3f} to {:.3f})".format(*astuple(interval)) if interval else None
