"""The result of an audit: for a terminal, a notebook, JSON, a page and a GIS."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any

import geopandas
import numpy as np
import pandas
import shapely
from rasterio import Affine
from rasterio.features import shapes

from forage.diagnostics.answer import Answer
from forage.diagnostics.findings import PASSED, Evidence, Verdict, judge_learning
from forage.diagnostics.held_out import FOLDS, LABELS, MODEL, TileMask
from forage.diagnostics.label_errors import COLUMNS, FALSE_ALARM, KINDS, RECORD, Mistake, Suspect
from forage.diagnostics.measurements import Importance
from forage.diagnostics.shortcuts import CUES
from forage.figures.error_maps import confusion_figure
from forage.figures.model_plots import close_up, curves_figure, importance_figure, learning_figure
from forage.figures.pages import render_page
from forage.geo.grid import gis_transform
from forage.geo.vectors import write_layer
from forage.models.model import Model
from forage.outputs import path_from, replacing_all
from forage.results import Part, Result, Table
from forage.tables.sheet import write_sheet

REPORT, SHEET, LAYER = "report.html", "suspects.csv", "suspects.gpkg"
_SUSPECTS_PRINTED = 10
_SUSPECTS_SHOWN = 30
_SUSPECT_PX = 360
_EXAMPLE_PX = 150
_MISTAKE_PX = 240
_LEAST_SIDE_PX = 96
_SURROUNDINGS = 1.6
_MISTAKES_OF_A_KIND = 6
_NO_CRS = 'LOCAL_CS["Undefined Cartesian SRS"]'


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Result):
    """What `forage.audit` found.

    Attributes
    ----------
    answer
        What the model can be used for, in a sentence and by species, and the next step.
    verdicts
        The gravest first.
    evidence
        The measurements behind them.
    model
        The one that was given, if any.
    folder
        Where the report was written, if anywhere.
    """

    answer: Answer
    verdicts: list[Verdict]
    evidence: Evidence
    model: Model | None
    folder: Path | None

    def __repr__(self) -> str:
        return f"<Audit of {', '.join(self.evidence.maps.classes[1:])}>"

    @property
    def suspects(self) -> list[Suspect]:
        """Labels that are probably wrong or missing, the most doubtful first."""
        return self.evidence.suspects

    @property
    def subject(self) -> str:
        """What was judged, in a sentence."""
        maps, name = self.evidence.maps, f"The model {(self.model and self.model.path) or 'given'}"
        if maps.judged == MODEL:
            return f"{name} has not seen these places, so it was judged itself."
        fitted = f"{len(maps.held_out)} models were fitted as `forage train` fits them"
        unseen = f"places that it had not seen (folds by {maps.validation.split})"
        seen = f"{name} has seen these places, so it can't be judged here."
        if maps.judged == LABELS:
            return (
                f"{seen} To find suspect labels, {fitted}, and each mapped {unseen}. They may confuse "
                "look-alike species that the network tells apart."
            )
        judged = f"{fitted}, and each was judged on {unseen}."
        return f"{seen} Instead, {judged}" if self.model else judged

    def own_scores(self) -> list[Part]:
        """What the given model's training found, unless the audit has measured the same thing again."""
        model, judged = self.model, self.evidence.maps.judged
        if not model or judged == FOLDS:
            return []
        scores = model.validation.describe() if model.validation else []
        # Where only the labels are judged, the findings are among the verdicts.
        return scores + [f"! {finding.message}" for finding in model.findings if judged == MODEL]

    def uses(self) -> Table:
        """The answer, species by species."""
        rows = [
            (
                s.species,
                s.use,
                "blooms" if s.counted else "area",
                _percent(s.missed),
                _percent(s.false),
                _percent(s.bias, "+"),
            )
            for s in self.answer.species
        ]
        return Table(["species", "good for", "measured by", "missed", "false", "total off by"], rows)

    def scores(self) -> Table | None:
        """For a paper, of whatever was judged. None where that is only the labels."""
        if self.evidence.maps.judged == LABELS:
            return None
        validation = self.evidence.maps.validation
        precision = {each.species: each.average_precision for each in self.evidence.curves}
        rows: list[tuple[Any, ...]] = [
            (s.name, "pixels", s.precision, s.recall, s.iou, None, None, precision.get(s.name))
            for s in validation.species
            if s.name not in validation.marked
        ]
        rows += [
            (name, "blooms", s.precision, s.recall, None, s.f1, s.error, None)
            for name, s in validation.counts
        ]
        columns = ["species", "of", "precision", "recall", "IoU", "F1", "count error", "average precision"]
        used = [index for index in range(len(columns)) if any(row[index] is not None for row in rows)]
        return Table([columns[index] for index in used], [[row[index] for index in used] for row in rows])

    def describe(self) -> list[Part]:
        parts: list[Part] = [f"{self.answer.sentence}\nNext: {self.answer.next_step}", self.uses()]
        parts += [f"{each.level.upper()}: {each.message}" for each in self.verdicts if each.level != PASSED]
        passed = sum(each.level == PASSED for each in self.verdicts)
        parts.append(f"{passed} other tests found nothing. {self.subject}" if passed > 1 else self.subject)
        if own := self.own_scores():
            parts += ["The model's own scores, from its training:", *own]
        if self.suspects:
            rows = [
                (
                    s.kind,
                    s.doubt,
                    s.labelled,
                    s.looks_like,
                    Path(s.file).name,
                    shape_numbers(s)[:20],
                    f"{s.column},{s.row}",
                )
                for s in self.suspects[:_SUSPECTS_PRINTED]
            ]
            parts.append(Table(["suspect", "doubt", "labelled", "looks like", "file", "shapes", "at"], rows))
        if self.folder:
            parts.append(
                f"Report: {self.folder / REPORT}. Every suspect is in {SHEET} and {LAYER} beside it."
            )
        return parts

    def to_dict(self) -> dict[str, Any]:
        found, maps, model = self.evidence, self.evidence.maps, self.model
        learning, files = found.learning, {"report": REPORT, "sheet": SHEET, "layer": LAYER, "record": RECORD}
        document = {
            "verdicts": [asdict(verdict) for verdict in self.verdicts],
            "answer": asdict(self.answer),
            "judged": maps.judged,
            "not_applicable": list(found.not_applicable),
            "model": model and model.to_dict(),
            "classes": list(maps.classes),
            "validation": maps.validation.to_dict(),
            "species_auc": {name: auc.value for name, auc in found.species_auc.items()},
            "unfamiliar_share": found.unfamiliar_share,
            "shortcuts": [asdict(each) for each in found.shortcuts],
            "exposure": [asdict(each) for each in found.exposure],
            "learning_curve": learning and {"mean_iou": learning.mean_iou, **asdict(learning)},
            "importance": [asdict(each) for each in found.importance],
            "suspects": [suspect.to_dict() for suspect in self.suspects],
            "curves": [asdict(each) for each in found.curves],
            "files": self.folder and {key: str(self.folder / name) for key, name in files.items()},
        }
        return document | dict.fromkeys(found.not_applicable)


def shape_numbers(suspect: Suspect) -> str:
    return " ".join(map(str, suspect.shapes))


def audit_page(audit: Audit) -> str:
    found, maps = audit.evidence, audit.evidence.maps
    validation = maps.validation
    as_mapped = {score.name: (score.recall, score.precision) for score in validation.species}
    curves = {
        each.species: curves_figure(
            each.species,
            recall_precision=(each.recall, each.precision),
            as_mapped=as_mapped[each.species],
            calibration=(each.promised, each.found, each.pixels),
        )
        for each in found.curves
    }
    # The pixels of a marked species are only what was learned from its marks.
    has_pixel_scores = maps.judged != LABELS and len(validation.marked) < len(validation.species)
    curve = found.learning
    return render_page(
        "audit.html",
        title=f"Audit of {', '.join(dict.fromkeys(Path(rule.source).name for rule in maps.labels.rules))}",
        audit=audit,
        validation=validation,
        not_applicable=found.not_applicable,
        rules=[str(rule) for rule in maps.labels.rules],
        folds=_folds(found),
        confusion=has_pixel_scores and confusion_figure(maps.classes, np.array(validation.confusion)),
        curves=curves,
        learning=curve and learning_figure(curve.shares, curve.species_iou, curve.fold_mean_iou),
        learning_advice=[each.message for each in judge_learning(curve) if each in audit.verdicts],
        importance=_importance(found.importance),
        shortcuts=_shortcuts(found),
        exposure=_exposure(found),
        mistakes={kind: _gallery(kind, found.mistakes, maps.classes) for kind in KINDS},
        suspects=list(map(_shown, audit.suspects[:_SUSPECTS_SHOWN])),
        sheet=SHEET,
        layer=LAYER,
    )


def _percent(share: float | None, sign: str = "") -> str | None:
    return None if share is None else f"{share:{sign}.0%}"


def _folds(found: Evidence) -> Table | None:
    scores, folds = found.maps.validation.fold_mean_iou, found.maps.held_out
    if len(folds) < 2 or len(scores) != len(folds):
        return None
    pictures = (", ".join(dict.fromkeys(tile.labels.name for tile in fold.tiles)) for fold in folds)
    rows = [
        (f"Fold {number}", _percent(score), shorten(names, 600, placeholder=" ..."))
        for number, (score, names) in enumerate(zip(scores, pictures, strict=True), 1)
    ]
    return Table(["", "overlap", "held-out pictures"], rows)


def _shown(suspect: Suspect) -> dict[str, Any]:
    area = suspect.area
    return suspect.to_dict() | {
        "shapes": shape_numbers(suspect),
        "name": Path(suspect.file).name,
        "plain": _photo(area, _SUSPECT_PX, outlined=False),
        "outlined": _photo(area, _SUSPECT_PX),
        "examples": {
            name: [
                _photo(each, _EXAMPLE_PX, outlined=False, least_side_px=_LEAST_SIDE_PX // 2)
                for each in examples
            ]
            for name, examples in suspect.examples.items()
        },
    }


def _importance(losses: Sequence[Importance]) -> list[tuple[str, bytes]]:
    bars: dict[str, dict[str, dict[str, Sequence[float]]]] = defaultdict(lambda: defaultdict(dict))
    for each in sorted(losses, key=lambda each: (each.stage, each.by)):
        bars[each.question][f"by {each.by}"][each.meaning] = each.fold_losses
    return [(question, importance_figure(question.capitalize(), parts)) for question, parts in bars.items()]


def _shortcuts(found: Evidence) -> Table:
    aucs = {(each.species, each.cue): f"{100 * each.auc:.0f}" for each in found.shortcuts}
    rows = [
        (name or "any flower, against ground", *(aucs.get((name, cue)) for cue in CUES))
        for name in (None, *found.maps.classes[1:])
    ]
    return Table(["", *CUES.values()], rows)


def _exposure(found: Evidence) -> Table:
    cells: dict[str, list[str | None]] = {}
    for each in found.exposure:
        cells.setdefault(each.species, []).extend([_percent(each.change, "+"), _percent(each.agreement)])
    columns = [f"{light}: {what}" for light in ("darker", "brighter") for what in ("amount", "overlap")]
    return Table(["", *columns], [(name, *values) for name, values in cells.items()])


def _gallery(kind: str, mistakes: Sequence[Mistake], classes: Sequence[str]) -> list[dict[str, Any]]:
    """The most confident of a kind, no two from one block. Gaps between a plant's leaves are left out."""
    chosen: dict[object, Mistake] = {}
    for mistake in mistakes:
        is_gap = mistake.kind == FALSE_ALARM and mistake.beside_plant > 1 / 3
        if mistake.kind == kind and not is_gap and len(chosen) < _MISTAKES_OF_A_KIND:
            chosen.setdefault(mistake.area.block, mistake)
    return [
        {
            "labelled": classes[mistake.labelled],
            "mapped": classes[mistake.mapped],
            "confidence": mistake.confidence,
            "picture": mistake.area.tile.labels.name,
            "at": mistake.area.centre(),
            "photo": _photo(mistake.area, _MISTAKE_PX),
        }
        for mistake in chosen.values()
    ]


def _photo(
    area: TileMask, shown_px: int, *, outlined: bool = True, least_side_px: int = _LEAST_SIDE_PX
) -> bytes:
    side_px = max(least_side_px, round(_SURROUNDINGS * max(area.mask.shape)))
    mask = area.mask if outlined else np.zeros_like(area.mask)
    return close_up(area.tile.rgb, area.tile.valid, area.window, mask, side_px=side_px, shown_px=shown_px)


def audit_files(folder: Path) -> list[Path]:
    return [folder / SHEET, folder / LAYER, folder / RECORD, folder / REPORT]


def write_audit(audit: Audit, folder: Path) -> None:
    page = audit_page(audit)
    rows = [
        {"rank": rank, **suspect.to_dict(), "shapes": shape_numbers(suspect)}
        for rank, suspect in enumerate(audit.suspects, 1)
    ]
    table = pandas.DataFrame(rows, columns=["rank", *COLUMNS])
    document = audit.to_dict()
    for suspect in document["suspects"]:
        file = Path(suspect["file"]).resolve()
        suspect["file_from_audit"] = path_from(folder, file) or str(file)
    with replacing_all(audit_files(folder)) as (sheet, layer, record, report):
        write_sheet(sheet, list(table), table.itertuples(index=False))
        _write_layers(layer, table, audit.suspects, folder / LAYER)
        record.write_text(json.dumps(document, allow_nan=False))
        report.write_text(page, encoding="utf-8")


def _write_layers(path: Path, table: pandas.DataFrame, suspects: Sequence[Suspect], final_path: Path) -> None:
    """One layer for each CRS among the pictures."""
    by_crs = defaultdict(list)
    for index, suspect in enumerate(suspects):
        by_crs[suspect.area.tile.grid.crs].append(index)
    for number, (crs, indexes) in enumerate((by_crs or {None: []}).items(), 1):
        outlines = [_outline(suspects[index].area) for index in indexes]
        features = geopandas.GeoDataFrame(table.iloc[indexes], geometry=outlines, crs=crs or _NO_CRS)
        name = "suspects" if number == 1 else f"suspects_{number}"
        write_layer(path, name, [features], "MultiPolygon", final_path=final_path)


def _outline(area: TileMask) -> shapely.MultiPolygon:
    """Where a GIS shows it. A chip's suspects go on the picture that it was cut from."""
    tile, labels = area.tile, area.tile.labels
    to_gis = gis_transform(labels.grid)
    if chip := labels.chip:
        to_gis = gis_transform(chip.grid) @ Affine.translation(chip.window.col_off, chip.window.row_off)
    to_picture = Affine.scale(labels.grid.width / tile.grid.width, labels.grid.height / tile.grid.height)
    corner = Affine.translation(
        tile.window.col_off + area.window.col_off, tile.window.row_off + area.window.row_off
    )
    rings = shapes(area.mask.astype(np.uint8), area.mask, transform=to_gis @ to_picture @ corner)
    return shapely.MultiPolygon([shapely.geometry.shape(ring) for ring, _ in rings])
