"""`forage.audit`: should this model be trusted, and which labels should be looked at again?"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from forage.dataset.prepare import prepare
from forage.diagnostics.answer import reach_answer
from forage.diagnostics.audit_report import Audit, audit_files, write_audit
from forage.diagnostics.findings import gather_evidence, reach_verdicts
from forage.diagnostics.held_out import LABELS, HeldOutMaps, counts_outlines, map_by_folds, map_with_model
from forage.errors import OutputError
from forage.evaluation.leakage import TrainingIndex
from forage.labels.label_set import LabelSet
from forage.labels.read_labels import read_label_set
from forage.labels.sources import LabelOptions
from forage.models.model import Model, load_model
from forage.models.window.learner import WindowLearner
from forage.outputs import refuse_existing
from forage.parallel import thread_count
from forage.raster.reader import Bands, PictureLike, PictureOptions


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
    count: bool = False,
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
        It is judged itself if it has seen none of the labelled places. Otherwise, and by default, models like
        it are cross-validated on the labels, as `train` does it. That would take too long for a deep model,
        so then only the labels are tested, beside the scores from its training.
    output
        A folder for the report and the list of suspects. None writes nothing.
    group, count, seed, threads
        As for `train`.
    overwrite
        Whether to replace an earlier audit in `output`.

    Raises
    ------
    LabelError, ImageError, ModelError, OutputError
        If the inputs can't be used, the labels are too few to hold any out, or the report can't be written.
    """
    threads = thread_count(threads)
    folder = None if output is None else Path(output)
    if folder:
        _check_output(folder, overwrite)
    given = None if model is None else load_model(model)
    picture = PictureOptions(bands, gsd_cm, full_scale)
    options = LabelOptions(
        image=image,
        unlabelled=unlabelled,
        class_field=class_field,
        class_names=class_names,
        extent=extent,
        species=species,
        site=site,
        date=date,
        picture=picture.for_model(given.full_scale) if given else picture,
    )
    labels = read_label_set(sources, options)
    maps = _map_held_out(labels, given, group, count, seed, threads)
    evidence = gather_evidence(maps, seed, threads)
    verdicts = reach_verdicts(evidence, given)
    result = Audit(reach_answer(evidence, verdicts, given), verdicts, evidence, given, folder)
    if folder:
        write_audit(result, folder)
    return result


def _check_output(folder: Path, overwrite: bool) -> None:
    if folder.is_file():
        raise OutputError(f"{folder} is a file. Give a folder for the audit.")
    for path in audit_files(folder):
        refuse_existing(path, overwrite)


def _map_held_out(
    labels: LabelSet, model: Model | None, group: str | None, count: bool, seed: int, threads: int
) -> HeldOutMaps:
    """No predictor is ever judged on labels that it has learned from."""
    if model:
        if not any(map(TrainingIndex(model.footprints).overlaps, labels)):
            return map_with_model(labels, model, seed, threads)
        count = count or counts_outlines(model, labels)
    own_learner = model.predictor.learner() if model else None
    learner = own_learner or WindowLearner()
    maps = map_by_folds(prepare(labels, learner.context_px, group, seed, count), learner, seed, threads)
    return replace(maps, judged=LABELS) if model and not own_learner else maps
