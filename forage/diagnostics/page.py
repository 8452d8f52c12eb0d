"""The audit as one self-contained HTML page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from forage.diagnostics.evidence import Evidence
from forage.diagnostics.features import QUESTIONS, windows_of
from forage.diagnostics.importance import Importance
from forage.diagnostics.mistakes import FALSE_ALARM, KINDS, Mistake
from forage.diagnostics.plants import Patch
from forage.diagnostics.report import LAYER, SHEET, Audit, shape_numbers
from forage.diagnostics.shortcuts import CUES
from forage.diagnostics.trial import LABELS
from forage.display import Table
from forage.features.families import FAMILIES
from forage.features.windows import CELL, WIDE, WINDOW, WindowGrid
from forage.figures.audit import close_up, curves_figure, importance_figure, learning_figure
from forage.figures.confusion import confusion_figure
from forage.figures.pages import render_page

_SCALE_MEANINGS = {CELL: "close up", WINDOW: "the window", WIDE: "the wider surroundings"}
_SUSPECTS_SHOWN = 60
_MISTAKES_OF_A_KIND = 6


def audit_page(audit: Audit) -> str:
    found, trial = audit.evidence, audit.evidence.trial
    colours = dict(zip(trial.classes, trial.labels.colours, strict=True))
    mapped = {score.name: (score.recall, score.precision) for score in trial.validation.species}
    curve = found.learning
    return render_page(
        "audit.html",
        title=f"Audit of {', '.join(dict.fromkeys(Path(rule.source).name for rule in trial.labels.rules))}",
        audit=audit,
        validation=trial.validation,
        not_applicable=found.not_applicable,
        rules=[str(rule) for rule in trial.labels.rules],
        confusion=trial.judged != LABELS
        and confusion_figure(trial.classes, np.array(trial.validation.confusion)),
        curves=[
            (each.species, curves_figure(each.species, (each.recall, each.precision),
                                         mapped[each.species], (each.promised, each.found, each.pixels)))
            for each in found.curves
        ],
        learning=curve and learning_figure(curve.shares, curve.species_iou, curve.fold_mean_iou, colours),
        importance=_importance(found.importance, windows_of(trial.scored[0].predictor).stages.grid),
        shortcuts=_shortcuts(found),
        exposure=_exposure(found),
        mistakes={kind: _gallery(kind, found.mistakes, trial.classes) for kind in KINDS},
        suspects=[
            {**suspect.to_dict(), "shapes": shape_numbers(suspect), "name": Path(suspect.file).name,
             "photo": _photo(suspect.patch)}
            for suspect in audit.suspects[:_SUSPECTS_SHOWN]
        ],
        sheet=SHEET,
        layer=LAYER,
    )  # fmt: skip


def _importance(losses: Sequence[Importance], grid: WindowGrid) -> list[tuple[str, bytes]]:
    meanings = {name: family.meaning for name, family in FAMILIES.items()}
    for scale, meaning in _SCALE_MEANINGS.items():
        meanings[scale] = f"{meaning} ({grid.cells_at(scale) * grid.stride_px} px)"
    figures = []
    for stage, question in QUESTIONS.items():
        own = [each for each in losses if each.stage == stage]
        parts = {
            f"by {by}": {meanings[each.name]: each.fold_losses for each in own if each.by == by}
            for by in ("family", "scale")
        }
        if all(parts.values()):
            figures.append((question, importance_figure(question.capitalize(), parts)))
    return figures


def _shortcuts(found: Evidence) -> Table:
    aucs = {(each.species, each.cue): f"{each.auc:.2f}" for each in found.shortcuts}
    rows = [
        (name or "any flower, against ground", *(aucs.get((name, cue)) for cue in CUES))
        for name in (None, *found.trial.classes[1:])
    ]
    return Table(["", *CUES.values()], rows)


def _exposure(found: Evidence) -> Table:
    cells: dict[str, list[str | None]] = {}
    for each in found.exposure:
        area = None if each.area_ratio is None else f"{each.area_ratio - 1:+.0%}"
        agreement = None if each.agreement is None else f"{each.agreement:.2f}"
        cells.setdefault(each.species, []).extend([area, agreement])
    columns = [f"{light}: {what}" for light in ("darker", "brighter") for what in ("area", "overlap")]
    return Table(["", *columns], [(name, *values) for name, values in cells.items()])


def _gallery(kind: str, mistakes: Sequence[Mistake], classes: Sequence[str]) -> list[dict[str, Any]]:
    """The most confident of a kind, no two from one block. Gaps between a plant's leaves are left out."""
    chosen: dict[object, Mistake] = {}
    for mistake in mistakes:
        is_gap = mistake.kind == FALSE_ALARM and mistake.beside_plant > 1 / 3
        if mistake.kind == kind and not is_gap and len(chosen) < _MISTAKES_OF_A_KIND:
            chosen.setdefault(mistake.patch.block, mistake)
    return [
        {
            "labelled": classes[mistake.labelled],
            "mapped": classes[mistake.mapped],
            "confidence": mistake.confidence,
            "picture": mistake.patch.tile.labels.name,
            "at": mistake.patch.centre(),
            "photo": _photo(mistake.patch),
        }
        for mistake in chosen.values()
    ]


def _photo(patch: Patch) -> bytes:
    return close_up(patch.tile.rgb, patch.tile.valid, patch.box, patch.mask)
