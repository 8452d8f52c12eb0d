"""`forage.audit`: should this model be trusted, and which labels should be looked at again?"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from forage.dataset.prepare import prepare
from forage.diagnostics.audit_report import Audit, audit_files, write_audit
from forage.diagnostics.findings import gather_evidence, reach_verdicts
from forage.diagnostics.held_out import LABELS, by_folds, on_new_ground
from forage.errors import OutputError
from forage.evaluation.leakage import TrainingIndex
from forage.labels.read_labels import read_labels
from forage.models.deep.predictor import DeepPredictor
from forage.models.inspection import windows_of
from forage.models.model import Model, load_model
from forage.models.window.fit import Settings
from forage.outputs import refuse_existing
from forage.parallel import thread_count
from forage.raster.reader import Bands, PictureLike


def audit(
    sources: Any,
    model: str | os.PathLike[str] | Model | None = None,
    output: str | os.PathLike[str] | None = "audit",
    *,
    image: PictureLike | None = None,
    unlabelled: str | None = None,
    class_field: str | None = None,
    class_names: Sequence[str] | None = None,
    extent: Any = None,
    species: Any = None,
    bands: Bands = None,
    gsd_cm: float | None = None,
    full_scale: float | None = None,
    site: str | None = None,
    date: str | None = None,
    group: str | None = None,
    seed: int = 0,
    threads: int | None = None,
    overwrite: bool = False,
) -> Audit:
    """Test what a model learns from some labels, and list the labels that are probably wrong or missing.

    Parameters
    ----------
    sources, image, unlabelled, class_field, class_names, extent, species, bands, gsd_cm, full_scale
        As for `read_labels`. So are `site` and `date`.
    model
        It is judged itself if it has seen none of the labelled ground. Otherwise, and by default, models are
        fitted to folds of the labels as `train` does it, with this one's window and stride. They can't stand
        in for a deep model, so then only the labels are checked, beside the scores from its training.
    output
        A folder for the report and the list of suspects. None writes nothing.
    group, seed, threads
        As for `train`.
    overwrite
        Whether to replace an earlier audit in `output`.

    Raises
    ------
    LabelError, ImageError, ModelError, OutputError
        If the inputs can't be used, the labels are too few to hold any out, or the report can't be written.
    """
    threads, folder = thread_count(threads), None if output is None else Path(output)
    if folder:
        if folder.is_file():
            raise OutputError(f"{folder} is a file. Give a folder for the audit.")
        for path in audit_files(folder):
            refuse_existing(path, overwrite)
    given = None if model is None else load_model(model)
    labels = read_labels(
        sources, image=image, unlabelled=unlabelled, class_field=class_field, class_names=class_names,
        extent=extent, species=species, bands=bands, gsd_cm=gsd_cm, site=site, date=date,
        full_scale=full_scale or (given.full_scale or 255 if given else None),
    )  # fmt: skip

    recipe = Settings(windows_of(given.predictor).stages.grid) if given else Settings()
    if given and not any(map(TrainingIndex(given.footprints).overlaps, labels)):
        trial = on_new_ground(labels, given, seed, threads)
    else:
        trial = by_folds(prepare(labels, recipe.grid.wide_px, group, seed), recipe, seed, threads)
        if given and isinstance(given.predictor, DeepPredictor):
            trial = replace(trial, judged=LABELS)
    evidence = gather_evidence(trial, recipe, seed, threads)
    result = Audit(reach_verdicts(evidence, given), evidence, given, folder)
    if folder:
        write_audit(result, folder)
    return result
