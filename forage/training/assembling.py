"""From a fitted predictor to a model, with its scores and its provenance."""

import numpy as np

from forage.mapping.workers import in_threads
from forage.model import ClassCount, Model, Validation
from forage.model.predictor import Predictor
from forage.training.collage import with_collages
from forage.training.ground import LabelledGround
from forage.training.recipe import Recipe
from forage.training.study import Study, fit_study, score_tiles
from forage.training.tiles import footprints
from forage.training.verdicts import find_faults, summarise


def fit_model(ground: LabelledGround, recipe: Recipe, seed: int, threads: int) -> tuple[Model, Study]:
    """A window model, and the study behind its scores."""
    classes = ground.labels.classes
    study = fit_study(ground.tiles, ground.split, len(classes), recipe, seed, threads)
    validation = None
    if study.folds:
        seen = study.predictor, with_collages(ground.tiles, len(classes), np.random.default_rng(seed))
        jobs = [seen, *((fold.predictor, fold.tiles) for fold in study.folds)]
        training, *held_out = in_threads(
            lambda job: score_tiles(job[0], job[1], classes), jobs, threads, "Validating"
        )
        validation = summarise(held_out, training, ground.split.kind, recipe.grid.wide_px)
    return assemble(ground, study.predictor, validation, seed), study


def assemble(ground: LabelledGround, predictor: Predictor, validation: Validation | None, seed: int) -> Model:
    labels = ground.labels
    labelled = tuple(ClassCount(*row) for row in labels.counts().rows)
    return Model(
        labels.classes,
        predictor,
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
