"""What each part of the default model is worth, on grouped folds of train/. No val/ picture is read.

Each row leaves one part out. "Shifted" scores the same held-out pictures shrunk and lit differently, as
another flight would show them. Figures are printed as Markdown.
"""

import argparse
from dataclasses import dataclass, replace

import cv2
import numpy as np
from measuring import SHARED, table

import forage
from forage.dataset.augment import GENTLE, HARSH, Augmentation, Crop, jitter_colours
from forage.dataset.prepare import prepare
from forage.metrics import Confusion
from forage.models.window.fit import Settings
from forage.models.window.learner import WindowLearner
from forage.models.window.refine import FLOWER_TERMS, SPOT_STAGE_TERMS
from forage.training.cross_validation import cross_validate, score_tiles

SETS = ("hogweed", "peanut", "soy")
ANOTHER_DAY = Augmentation(exposure=0.66, contrast=0.1, white_balance=0.13, saturation=0.2, blur_share=0.1)


def without(settings, unwanted):
    kept = {
        name: tuple(g for g in getattr(settings, name) if not unwanted(g))
        for name in ("flower_features", "species_features")
    }
    return replace(settings, **kept)


@dataclass(frozen=True)
class WithoutTerms(WindowLearner):
    """Calibrates on logits in which some terms are zero, so that those get no weight."""

    flower: tuple[str, ...] = ()
    species_neighbours: bool = False

    def fit(self, fold, classes, rng):
        fitted = super().fit(fold, classes, rng)
        if sample := fitted.held_out:
            sample.flower_terms[np.isin([*FLOWER_TERMS, *SPOT_STAGE_TERMS, "pixel"], self.flower)] = 0
            if self.species_neighbours:
                sample.species_terms[1] = 0
        return fitted


class UntunedThresholds(WindowLearner):
    def calibrate(self, *arguments):
        predictor = super().calibrate(*arguments)
        zeros = (0.0,) * len(predictor.refinement.thresholds)
        return replace(
            predictor, refinement=replace(predictor.refinement, thresholds=zeros, species_offsets=zeros)
        )


def variants(full):
    """Each row's name and learner."""
    yield "nothing", WindowLearner(full)
    yield "smoothing", WithoutTerms(full, flower=("cells_around", "spots_around"), species_neighbours=True)
    yield "the spot stage's flower logit", WithoutTerms(full, flower=SPOT_STAGE_TERMS)
    spots = ("spot", "spots_around", "spot_colour", *SPOT_STAGE_TERMS, "pixel")
    yield "spots and pixel edges", WithoutTerms(full, flower=spots)
    yield "tuned thresholds", UntunedThresholds(full)
    yield "the wide window", WindowLearner(without(full, lambda group: group.scale == "wide"))
    yield "textons on the plants alone", WindowLearner(replace(full, species_features=full.flower_features))
    yield "all textons in windows", WindowLearner(without(full, lambda group: "textons" in group.family))
    yield "co-occurrence", WindowLearner(without(full, lambda group: group.family == "texture"))
    yield "pasted plants", WindowLearner(replace(full, pasted_per_crop=0))
    unvaried = [
        Augmentation(flower_density=each.flower_density, species_density=each.species_density)
        for each in (GENTLE, HARSH)
    ]
    yield "zoom and the first light's changes", WindowLearner(replace(full, augmentations=tuple(unvaried)))


def shifted(tiles):
    rng = np.random.default_rng(0)
    for tile in tiles:
        zoom = rng.uniform(0.55, 0.9)
        rgb = cv2.resize(tile.rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        codes = cv2.resize(tile.codes, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        crop = jitter_colours(Crop(rgb, np.ones(codes.shape, bool), codes), ANOTHER_DAY, rng)
        yield replace(tile, **crop._asdict())


def held_out_scores(dataset, learner, seed, threads):
    """The mean IoU of the held-out pictures as they are, and shifted."""
    classes = dataset.labels.classes
    plain = moved = Confusion.empty(classes)
    for fold in cross_validate(dataset, learner, seed, threads).folds:
        plain += score_tiles(fold.predictor, fold.tiles, classes)
        moved += score_tiles(fold.predictor, list(shifted(fold.tiles)), classes)
    return plain.mean_iou, moved.mean_iou


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument(
        "--effort", type=float, default=0.5, help="of fitting, where 1 is the default model's"
    )
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    full = Settings(effort=options.effort)
    datasets = [
        prepare(forage.read_labels(SHARED / "data" / name / "train"), full.grid.wide_px) for name in SETS
    ]

    def rows():
        for name, learner in variants(full):
            scores = [
                [held_out_scores(dataset, learner, seed, options.threads) for dataset in datasets]
                for seed in range(options.seeds)
            ]
            plain, moved = np.mean(scores, axis=0).T
            yield name, *(f"{value:.3f}" for value in [*plain, plain.mean(), moved.mean()])

    table("Ablation", ("left out", *SETS, "mean", "mean, shifted"), rows())


if __name__ == "__main__":
    main()
