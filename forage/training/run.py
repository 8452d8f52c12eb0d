"""`forage.train`: from labels to a validated model."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from forage.features.windows import WindowGrid
from forage.imagery import Bands, PictureLike
from forage.labels import read_labels
from forage.machine import thread_count
from forage.mapping.workers import in_threads
from forage.model import ClassCount, Model
from forage.outputs import refuse_existing
from forage.training.collage import with_collages
from forage.training.ground import LabelledGround, prepare
from forage.training.recipe import Recipe
from forage.training.study import Study, fit_study, score_tiles
from forage.training.tiles import footprints
from forage.training.verdicts import find_faults, summarise


def train(
    sources: Any,
    output: str | os.PathLike[str] | None = "model.forage",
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
    window_px: int = 100,
    stride_px: int = 20,
    seed: int = 0,
    threads: int | None = None,
    overwrite: bool = False,
) -> Model:
    """Fit a model to labelled pictures, and score it on held-out ground.

    Parameters
    ----------
    sources, image, unlabelled, class_field, class_names, extent, species, site, date
        As for `read_labels`.
    bands, gsd_cm, full_scale
        As for `map`.
    output
        Where to save the model. None keeps it in memory only.
    group
        What validation keeps whole: "block", "picture", "flight", "site", or a regular expression whose
        match in a picture's name is its group. Default: chosen from the labels, and printed.
    window_px, stride_px
        The window must be a whole number of strides.
    seed
        The same labels and seed give the same model, whatever the number of `threads`.
    threads
        Default: the CPUs given to this job. More than four gain nothing.
    overwrite
        Whether to replace a file at `output`.

    Raises
    ------
    LabelError, ImageError, OutputError
        If the labels or pictures can't be used, or the model can't be saved.
    """
    recipe, threads = Recipe(WindowGrid(window_px, stride_px)), thread_count(threads)
    if output is not None:
        refuse_existing(output, overwrite)
    labels = read_labels(
        sources, image=image, unlabelled=unlabelled, class_field=class_field, class_names=class_names,
        extent=extent, species=species, site=site, date=date,
        bands=bands, gsd_cm=gsd_cm, full_scale=full_scale,
    )  # fmt: skip
    model, _ = fit_model(prepare(labels, recipe.grid, group, seed), recipe, seed, threads)
    return model if output is None else model.save(output, overwrite=overwrite)


def fit_model(ground: LabelledGround, recipe: Recipe, seed: int, threads: int) -> tuple[Model, Study]:
    """The model, and the study behind its scores."""
    labels, classes = ground.labels, ground.labels.classes
    study = fit_study(ground.tiles, ground.split, len(classes), recipe, seed, threads)
    validation = None
    if study.folds:
        seen = study.predictor, with_collages(ground.tiles, len(classes), np.random.default_rng(seed))
        jobs = [seen, *((fold.predictor, fold.tiles) for fold in study.folds)]
        training, *held_out = in_threads(
            lambda job: score_tiles(job[0], job[1], classes), jobs, threads, "Validating"
        )
        validation = summarise(held_out, training, ground.split.kind, recipe.grid.wide_px)
    labelled = tuple(ClassCount(*row) for row in labels.counts().rows)
    model = Model(
        classes,
        study.predictor,
        labels.colours,
        ground.gsd_m,
        ground.full_scale,
        validation,
        tuple(find_faults(validation, labelled)),
        labelled,
        tuple(map(str, labels.rules)),
        footprints(ground.tiles),
        seed,
    )
    return model, study
