"""`estimate`: adjusted areas, counts and accuracies from a filled sheet of checks."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from forage.classes import RULES, ClassList
from forage.errors import SheetError
from forage.estimation.adjust import Adjuster, Measure
from forage.estimation.checks import OTHER, SHEET_FILE, UNSURE, UNSURE_CODE, AnswerSheet
from forage.estimation.design import Design, Domain
from forage.estimation.estimator import Interval, StratifiedCounts
from forage.estimation.pictures import estimate_figure
from forage.estimation.points import HESITANT_PROBABILITY, NEAR_BLOOM_PX, stratum_names
from forage.mapping.species_map import SpeciesMap, open_map
from forage.outputs import replacing_all
from forage.results import Part, Result, Table
from forage.study import Study, ZoneTotals
from forage.tables.frames import Source, as_records, as_table, write_table
from forage.tables.schemas import SpeciesTable, read_species

log = logging.getLogger(__name__)

_MANY_UNSURE = 0.05
_OTHER_FLOWERS = f"{OTHER} flowers"
_FLIGHT_COLUMNS = ["map", "site", "date"]
_DOMAIN_NAMES = {
    "flight": "each flight",
    "group": "each group of zones",
    "zone": "each zone",
    "hive": "each hive's range",
}
_OLOFSSON = (
    "Olofsson, P., Foody, G. M., Herold, M., Stehman, S. V., Woodcock, C. E. and Wulder, M. A. (2014). Good "
    "practices for estimating area and assessing accuracy of land change. Remote Sensing of Environment, "
    "148, 42-57."
)
COCHRAN = "Cochran, W. G. (1977). Sampling Techniques, 3rd edition. Wiley."


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Result):
    """Areas and counts adjusted for the maps' errors, and the maps' accuracy, with 95% intervals.

    Attributes
    ----------
    classes
        The maps' classes, as one where the species table joins them.
    files
        The figure and the table, where they were written.
    """

    adjuster: Adjuster
    classes: ClassList
    files: tuple[Path, ...] = ()

    @property
    def design(self) -> Design:
        return self.adjuster.design

    @property
    def unit(self) -> str:
        return "m2" if self.design.maps[0].pixel_area_m2 else "px"

    @property
    def unsure(self) -> int:
        """How many checks were left out because they couldn't be judged."""
        answers = self.adjuster.answers
        return int((answers.truths == UNSURE_CODE).sum() + np.isnan(answers.counts).any(axis=1).sum())

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each flight and class. Precision is the user's accuracy, and recall the producer's."""
        return pd.concat(self._flight_tables, ignore_index=True)

    def covers(self, species_map: SpeciesMap) -> bool:
        """Whether this very map was sampled."""
        return self.adjuster.position_of(species_map) is not None

    def check_maps(self, maps: Sequence[SpeciesMap]) -> None:
        """Raise unless some of `maps` are as they were sampled. Warn of any that was made again since."""
        if not any(map(self.covers, maps)):
            raise SheetError(
                f"The checks of {self.design.flights[0].name} were drawn from none of these maps. A map that "
                "has been made again since needs a new sample."
            )
        sampled = {(each.name, each.site, each.date) for each in self.design.maps}
        for each in maps:
            if (position := self.adjuster.position_of(each)) is not None:
                self.design.maps[position].check_layers(each, self.design.counted)
            elif (each.name, each.site, each.date) in sampled:
                log.warning(
                    "%s is not the map of that name that was sampled, so it isn't adjusted.", each.path
                )

    def adjust(self, study: Study, totals: ZoneTotals, measure: Measure) -> Interval:
        """(zones, species) adjusted totals. NaN where a zone's maps weren't sampled, or it has few checks."""
        return self.adjuster.adjust(study, totals, measure)

    def methods(self) -> tuple[str, list[str]]:
        """A paragraph for a paper, and the references that it cites."""
        design = self.design
        domains = " and ".join(dict.fromkeys(_DOMAIN_NAMES[domain.kind] for domain in design.domains))
        spread = f", spread over {domains}" if len(design.domains) > 1 else ""
        maps = f"{len(design.maps):,} maps" if len(design.maps) > 1 else "one map"
        sentences = [
            f"Map errors were corrected with a probability sample of checks from {maps}{spread}.",
            "The checks' pictures and sheet did not show what was mapped.",
        ]
        if design.points:
            hesitated = f" or with a flower probability above {HESITANT_PROBABILITY}"
            if not any(each.has_probability for each in design.maps):
                hesitated = ""
            rule = f' by this rule: "{RULES[design.rule]}"' if design.rule else "."
            sentences += [
                f"{len(design.points):,} random pixels were labelled{rule}",
                f"The strata were each mapped species, ground within {NEAR_BLOOM_PX} pixels of mapped bloom"
                f"{hesitated}, and other ground.",
                "Areas come from the stratified estimator (Olofsson et al. 2014), with points weighted by "
                "the inverse of their sampling rate. The 95% intervals are quantiles of the sum of the "
                "strata's beta distributions, with half a point of the species added as in Jeffreys' method.",
            ]
        if design.squares:
            sentences += [
                f"Blooms of {', '.join(design.counted)} were counted by eye in {len(design.squares):,} "
                f"squares up to {design.square_px} pixels wide, drawn by sequential Poisson sampling with a "
                "chance that rose, up to certainty, where more blooms were mapped.",
                "Counts come from a ratio estimator on the mapped count (Cochran 1977), plus the weighted "
                "count in squares without mapped blooms. Their 95% intervals use leave-one-out residuals and "
                "Student's t, and allow for skewness.",
            ]
        if self.unsure:
            sentences.append(f"Checks that could not be judged ({self.unsure:,}) were left out.")
        if len({each.date for each in design.maps}) > 1:
            sentences.append(
                "Dates were sampled independently, and the interval of a change combines those of its two "
                "dates by the method of variance estimates recovery."
            )
        cited = {COCHRAN: design.squares, _OLOFSSON: design.points}
        return " ".join(sentences), [reference for reference, checks in cited.items() if checks]

    def to_dict(self) -> dict[str, Any]:
        flights = []
        for flight, table in zip(self.design.flights, self._flight_tables, strict=True):
            rows = as_records(table.drop(columns=_FLIGHT_COLUMNS))
            accuracy = self._points(flight).overall_accuracy() if self.design.points else None
            document = {"overall_accuracy": accuracy and asdict(accuracy)}
            flights.append(
                self._labels(flight) | document | {"classes": {row.pop("species"): row for row in rows}}
            )
        checks = {
            "points": int((self.adjuster.answers.truths != UNSURE_CODE).sum()),
            "squares": len(self.design.squares),
            "unsure": self.unsure,
        }
        only_flight = flights[0] if len(flights) == 1 else {}
        return {**only_flight, **checks, "flights": flights, "files": list(map(str, self.files))}

    def describe(self) -> list[Part]:
        parts: list[Part] = []
        for flight, table in zip(self.design.flights, self._flight_tables, strict=True):
            title = self._title(flight)
            if self.design.points:
                parts += [f"{title}, from {table['points'].sum():,} check points", self._area_table(table)]
            if self.design.points and len(self.design.flights) == 1:
                parts += self._accuracy(flight)
            if self.design.squares:
                counts = table.dropna(subset="mapped_count")
                columns = ["species", "mapped_count", "count", "count_low", "count_high"]
                rows = as_table(counts[columns].round().astype(dict.fromkeys(columns[1:], "Int64"))).rows
                parts += [
                    f"{title}, from {counts['squares'].max():,.0f} check squares",
                    Table(("species", "blooms mapped", "adjusted", "low", "high"), rows),
                ]
        notes = ["Low to high is the 95% interval to publish. More checks from `forage sample` narrow it."]
        if self.design.points:
            notes.append(
                "± is 1.96 standard errors (Olofsson et al. 2014), which is too little for a rare species."
            )
        if self.unsure:
            notes.append(f"Left out as {UNSURE}: {self.unsure}.")
        if self.files:
            notes.append(f"Written: {', '.join(map(str, self.files))}")
        return [*parts, "\n".join(notes)]

    def illustration(self) -> bytes:
        unit = "m²" if self.unit == "m2" else "pixels"
        measures = {
            f"area ({unit})": [f"{name}_{self.unit}" for name in ("mapped", "area", "low", "high")],
            "blooms": ["mapped_count", "count", "count_low", "count_high"],
        }
        panels = {}
        for species in self.classes.species:
            rows = self.table[self.table["species"] == species]
            for measure, columns in measures.items():
                if columns[0] in rows and rows[columns[0]].notna().any():
                    panels[species, measure] = rows[columns].to_numpy(float)
        flights = list(map(self._title, self.design.flights))
        colours = dict(zip(map(self.classes.spelling, self.design.classes), self.design.colours, strict=True))
        return estimate_figure(flights, panels, colours)

    def _labels(self, flight: Domain) -> dict[str, Any]:
        first = self.design.maps[min(flight.parts)]
        return dict(zip(_FLIGHT_COLUMNS, (flight.name, first.site, first.date), strict=True))

    def _title(self, flight: Domain) -> str:
        return ", ".join(dict.fromkeys(filter(None, self._labels(flight).values())))

    @cached_property
    def _recoding(self) -> np.ndarray:
        """From the answers' codes to those of `classes`, with other flowers last."""
        return np.array([*map(self.classes.code, self.design.classes), len(self.classes.names)])

    def _points(self, flight: Domain) -> StratifiedCounts:
        return self.adjuster.points_of(flight, self._recoding)

    @cached_property
    def _flight_tables(self) -> list[pd.DataFrame]:
        tables = []
        for flight in self.design.flights:
            rows = self._areas(flight) if self.design.points else {}
            for name, cells in self._counts(flight).items():
                rows[name] = rows.get(name, {}) | cells
            labels = self._labels(flight)
            tables.append(
                pd.DataFrame([{"species": name, **cells} for name, cells in rows.items()]).assign(**labels)
            )
        return tables

    def _areas(self, flight: Domain) -> dict[str, dict[str, Any]]:
        points = self._points(flight)
        truths = self.adjuster.answers.truths[np.isin(self.adjuster.point_maps, list(flight.parts))]
        seen = np.bincount(self._recoding[truths[truths != UNSURE_CODE]], minlength=self._recoding[-1] + 1)
        names = [*self.classes.names, _OTHER_FLOWERS] if seen[-1] else self.classes.names
        return {
            name: {
                "points": seen[code],
                f"mapped_{self.unit}": points.sizes[points.mapped_as == code].sum(),
                **_cells(points.area(code), f"area_{self.unit}", f"{{}}_{self.unit}"),
                **_cells(points.precision(code), "precision", "precision_{}"),
                **_cells(points.recall(code), "recall", "recall_{}"),
            }
            for code, name in enumerate(names)
        }

    def _counts(self, flight: Domain) -> dict[str, dict[str, Any]]:
        names = [self.classes.spelling(name) for name in self.design.counted] if self.design.squares else []
        rows = {}
        for name in dict.fromkeys(names):
            species = [position for position, each in enumerate(names) if each == name]
            blooms = np.array([self.design.maps[position].blooms for position in flight.parts])
            counts = self.adjuster.answers.counts[np.isin(self.adjuster.square_maps, list(flight.parts))]
            rows[name] = {
                "squares": np.isfinite(counts[:, species].sum(axis=1)).sum(),
                "mapped_count": blooms[:, species].sum(),
                **_cells(self.adjuster.count_of(flight, species), "count", "count_{}"),
            }
        return rows

    def _area_table(self, table: pd.DataFrame) -> Table:
        areas = [f"{name}_{self.unit}" for name in ("mapped", "area", "margin", "low", "high")]
        headings = ("class", "points", f"mapped {self.unit}", f"adjusted {self.unit}", "±", "low", "high")
        return Table(headings, as_table(table[["species", "points", *areas]]).rows)

    def _accuracy(self, flight: Domain) -> list[Part]:
        points = self._points(flight)
        scores = [
            (name, _score(points.precision(code)), _score(points.recall(code)))
            for code, name in enumerate(self.classes.names)
        ]
        return [
            Table(("class", "precision (user's accuracy)", "recall (producer's accuracy)"), scores),
            f"Overall accuracy: {_score(points.overall_accuracy())}",
        ]


def estimate(
    sheet: Source, *, sample: str | os.PathLike[str] | None = None, species: Source | None = None
) -> Estimate:
    """Adjust each flight's areas and counts for its map's errors, from the answers to a sample of checks.

    Parameters
    ----------
    sheet
        The sheet of `forage.sample`, filled in, or the sample's folder. For a file, ``NAME.estimate.csv`` and
        ``.png`` are written beside it.
    sample
        The folder that `forage.sample` made, if the sheet isn't in it.
    species
        A sheet of the codes and aliases that the answers use.

    Raises
    ------
    SheetError
        If a check is missing or has no answer, or the sheet isn't of a random sample.
    """
    result = read_estimate(sheet, None if sample is None else Path(sample), read_species(species))
    if isinstance(sheet, pd.DataFrame):
        return result
    files = estimate_files(Path(sheet) / SHEET_FILE if Path(sheet).is_dir() else Path(sheet))
    with replacing_all(files) as (figure, table):
        figure.write_bytes(result.illustration())
        write_table(table, result.table)
    return replace(result, files=files)


def estimate_files(sheet: Path) -> tuple[Path, ...]:
    return tuple(sheet.with_suffix(f".estimate.{suffix}") for suffix in ("png", "csv"))


def read_estimate(source: Source, folder: Path | None, aliases: SpeciesTable) -> Estimate:
    """An estimate that writes nothing."""
    sheet = AnswerSheet(source, folder)
    adjuster = Adjuster(sheet.answers(aliases))
    _check_unsure(adjuster, sheet.sheet.name)
    for sampled in sheet.design.maps:
        path = Path(os.path.normpath(sheet.folder / sampled.path))
        if path.is_file() and not sampled.is_of(open_map(path)):
            log.warning(
                "%s has been made again since it was sampled. The adjusted figures still hold for its photo, "
                "but the mapped figures and accuracies are the earlier map's.",
                path,
            )
    return Estimate(adjuster, ClassList(sheet.design.classes, aliases.resolve))


def _check_unsure(adjuster: Adjuster, sheet_name: str) -> None:
    """Leaving checks out is safe only while they are few."""
    design = adjuster.design
    is_unsure = adjuster.answers.truths == UNSURE_CODE
    names = stratum_names(design.classes)
    for flight in design.flights:
        here = np.isin(adjuster.point_maps, list(flight.parts))
        for stratum in np.unique(adjuster.strata[here]):
            if is_unsure[here & (adjuster.strata == stratum)].all():
                raise SheetError(
                    f"{sheet_name}: every point of {flight.name} in the stratum of {names[stratum]} is "
                    f"{UNSURE}, so no area can be estimated. Judge them."
                )
    kinds = {
        f"points in the stratum of {name}": is_unsure[adjuster.strata == at] for at, name in enumerate(names)
    }
    kinds["squares"] = np.isnan(adjuster.answers.counts).any(axis=1)
    for kind, unsure in kinds.items():
        if unsure.sum() > _MANY_UNSURE * len(unsure):
            finding = f"{sheet_name}: {unsure.sum()} of {len(unsure)} {kind} are {UNSURE}"
            log.warning("%s. The figures are biased if those differ from the rest.", finding)


def _cells(interval: Interval | None, name: str, pattern: str) -> dict[str, float]:
    columns = name, *map(pattern.format, ("margin", "low", "high"))
    return dict(zip(columns, astuple(interval) if interval else [np.nan] * 4, strict=True))


def _score(interval: Interval | None) -> str | None:
    return "{:.3f} ± {:.3f} ({:.3f} to {:.3f})".format(*astuple(interval)) if interval else None
