"""What each part of the default model is worth, on grouped folds of train/. No val/ picture is read.

Each row leaves one part out. "Shifted" scores the same held-out pictures shrunk and lit differently, as
another flight would show them. Figures are printed as Markdown.
"""

import argparse
from dataclasses import replace

import cv2
import numpy as np
from speed import SHARED, table

import forage
from forage.dataset.augment import GENTLE, HARSH, Augmentation, Crop, jitter_colours
from forage.dataset.prepare import prepare
from forage.dataset.tiles import class_pixels
from forage.models.window.calibration import sample_logits
from forage.models.window.fit import Settings, fit_stages
from forage.parallel import in_threads
from forage.training.cross_validation import calibrated, score_tiles

SETS = ("hogweed", "peanut", "soy")
ANOTHER_DAY = Augmentation(exposure=0.3, gamma=0.1, white_balance=0.06, saturation=0.2, blur_share=0.1)


def without(recipe, unwanted):
    kept = {
        name: tuple(g for g in getattr(recipe, name) if not unwanted(g))
        for name in ("flower_features", "species_features")
    }
    return replace(recipe, **kept)


def variants(full):
    """Lists of (name, recipe). Those of one list differ only after the stages, and share their fitting."""
    yield [
        ("nothing", full),
        ("the neighbours' second look", replace(full, second_look=False)),
        ("spots and pixel edges", replace(full, pixel_edges=False)),
        ("tuned thresholds", replace(full, tuned_thresholds=False)),
    ]
    yield [("the wide window", without(full, lambda group: group.scale == "wide"))]
    yield [("textons on the plants alone", replace(full, species_features=full.flower_features))]
    yield [("all textons in windows", without(full, lambda group: "textons" in group.family))]
    yield [("co-occurrence", without(full, lambda group: group.family == "texture"))]
    yield [("pasted plants", replace(full, pasted_per_crop=0))]
    unvaried = [
        Augmentation(flower_density=each.flower_density, species_density=each.species_density)
        for each in (GENTLE, HARSH)
    ]
    yield [("zoom, light and blur", replace(full, augmentations=tuple(unvaried)))]


def shifted(tiles):
    rng = np.random.default_rng(0)
    for tile in tiles:
        zoom = rng.uniform(0.55, 0.9)
        rgb = cv2.resize(tile.rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        codes = cv2.resize(tile.codes, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        view = jitter_colours(Crop(rgb, np.ones(codes.shape, bool), codes), ANOTHER_DAY, rng)
        yield replace(tile, **view._asdict())


def held_out_scores(ground, recipes, seed):
    """For each recipe, the mean IoU of the held-out pictures as they are, and shifted."""
    classes, folds, rng = ground.labels.classes, ground.split.folds, np.random.default_rng(seed)
    areas = class_pixels(ground.tiles, len(classes)).sum(axis=0)
    stages = [fit_stages(fold.training, len(classes), recipes[0], rng) for fold in folds]
    answers = [
        sample_logits(each, fold.held_out, areas > 0, rng) for each, fold in zip(stages, folds, strict=True)
    ]
    found = []
    for recipe in recipes:
        counts = []
        for index, fold in enumerate(folds):
            predictor = calibrated(stages[index], answers[:index] + answers[index + 1 :], areas, recipe)
            counts.append(
                [
                    score_tiles(predictor, list(tiles), classes)
                    for tiles in (fold.held_out, shifted(fold.held_out))
                ]
            )
        found.append([sum(rest, first).mean_iou for first, *rest in zip(*counts, strict=True)])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument(
        "--effort", type=float, default=0.5, help="of fitting, where 1 is the default model's"
    )
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    full = Settings(effort=options.effort)
    grounds = [prepare(forage.read_labels(SHARED / "data" / name / "train"), full.grid) for name in SETS]

    def rows():
        for group in variants(full):
            names, recipes = zip(*group, strict=True)
            jobs = [(ground, recipes, seed) for seed in range(options.seeds) for ground in grounds]
            found = in_threads(lambda job: held_out_scores(*job), jobs, options.threads, names[0])
            scores = np.reshape(found, (options.seeds, len(SETS), len(names), 2)).mean(axis=0)
            for name, (plain, moved) in zip(names, scores.transpose(1, 2, 0), strict=True):
                yield name, *(f"{value:.3f}" for value in [*plain, plain.mean(), moved.mean()])

    table("Ablation", ("left out", *SETS, "mean", "mean, shifted"), rows())


if __name__ == "__main__":
    main()
