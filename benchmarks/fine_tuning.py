"""What each technique of fine-tuning is worth: short runs on one core, scored on a held-out fold of train/.

Techniques that forage doesn't use are written out here, so that they can be measured again.
"""

import argparse
import copy
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from multiprocessing import get_context

import cv2
import numpy as np
import torch
from accuracy import SETS, iou
from speed import SHARED, table

import forage
from forage.dataset.prepare import prepare
from forage.features.extract import WindowGrid
from forage.models.deep.fit import Batch, BatchLoader, DeepSettings, Trainer, sample_squares
from forage.models.deep.learner import fullest_fold
from forage.models.deep.network import load_backbone
from forage.models.deep.objective import VOTES_PX
from forage.parallel import tune_process

USUAL = DeepSettings()
RESNET = "timm/resnet18.a1_in1k"
VARIANTS = {
    "usual": {},
    "no-decoder-first": {"recipe": replace(USUAL, first=replace(USUAL.first, decoder_only_share=0))},
    "one-rate": {"recipe": replace(USUAL, backbone_rate=1, layer_decay=1)},
    "restarts": {"cycles": 3},
    "large-crops-only": {"recipe": replace(USUAL, first=replace(USUAL.first, small_crop_share=0))},
    "small-crops-only": {"recipe": replace(USUAL, first=replace(USUAL.first, small_crop_share=1))},
    "no-rare-sampling": {"recipe": replace(USUAL, balance=0)},
    "no-pasting": {"recipe": replace(USUAL, pasted_per_crop=0)},
    "torchvision-weights": {"backbone": "microsoft/resnet-18"},
    "dinov2": {"backbone": "facebook/dinov2-small"},
}


@cache
def fold_of(name):
    dataset = prepare(forage.read_labels(SHARED / "data" / name / "train"), WindowGrid().wide_px)
    classes = dataset.labels.classes
    fold = fullest_fold(dataset.split.folds, len(classes))
    rng = np.random.default_rng(0)
    seen = sample_squares(fold.training, len(classes), 3e6, 320, rng)
    return classes, fold.training, seen, sample_squares(fold.held_out, len(classes), 5e6, 320, rng)


def start(name, recipe, backbone):
    classes, tiles, _, _ = fold_of(name)
    torch.manual_seed(0)
    crops = BatchLoader(tiles, len(classes), recipe, np.random.default_rng(0))
    return Trainer(load_backbone(backbone), classes, recipe), crops


def run(name, variant, seconds):
    """Held-out scores of one run, and of whatever else can be had from its snapshots."""
    options = {"recipe": USUAL, "backbone": RESNET, "cycles": 1} | VARIANTS[variant]
    recipe, (_, _, seen, unseen) = options["recipe"], fold_of(name)
    trainer, crops = start(name, recipe, options["backbone"])
    began, snapshots = time.process_time(), []
    for third in (1, 2, 3):
        while (done := (time.process_time() - began) / seconds) < third / 3:
            cycle = recipe.first if done * options["cycles"] < 1 else recipe.restart
            trainer.advance(crops, cycle, done * options["cycles"] % 1)
        snapshots.append(copy.deepcopy(trainer.network.state_dict()))

    def score(weights):
        trainer.network.load_state_dict(weights)
        return trainer.predict(unseen).mean_iou(trainer.predict(seen).unbiased(VOTES_PX[-1]))

    taught, tested = trainer.predict(seen), trainer.predict(unseen)
    rule = taught.unbiased(VOTES_PX[-1])
    scores = {variant: tested.mean_iou(rule)}
    if variant == "usual":
        scores["no-vote"] = tested.mean_iou(taught.unbiased())
        scores["no-offsets"] = tested.mean_iou(rule._replace(offsets=0 * rule.offsets))
        both_ways = [(a + b) / 2 for a, b in zip(tested.logits, turned_logits(trainer, unseen), strict=True)]
        scores["flips"] = replace(tested, logits=both_ways).mean_iou(rule)
        scores["early-stopping"] = max(scores[variant], *map(score, snapshots[:-1]))
    if variant == "restarts":
        mean = {key: (value + snapshots[1][key]) / 2 for key, value in snapshots[2].items()}
        scores["restarts-averaged"] = score(mean)
    print(name, trainer.steps, "steps", {key: iou(value) for key, value in scores.items()}, flush=True)
    return scores


def turned_logits(trainer, squares):
    """From each square flipped both ways."""
    network, flipped = (
        trainer.network,
        [(Batch(rgb[:, ::-1, ::-1].copy(), codes), 1) for (rgb, codes), _ in squares],
    )
    with network.register_forward_hook(lambda _, __, logits: logits.flip(2, 3)):
        return trainer.predict(flipped).logits


def range_test(name, steps=100):
    """The rate at which the smoothed loss is lowest, as the rate climbs."""
    trainer, crops = start(name, USUAL, RESNET)
    for layer in trainer.network.backbone.tuned:
        layer.requires_grad_(True)
    rates = np.geomspace(1e-4, 0.3, steps)
    losses = [trainer.step(next(crops.small), rate) for rate in rates]
    return f"{rates[7 + np.convolve(losses, np.ones(15), 'valid').argmin()]:.1g}"


def one_core():
    tune_process()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--seconds", type=float, default=40, help="of CPU time for each run")
    parser.add_argument("--range-test", action="store_true")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs, get_context("spawn"), one_core) as pool:
        runs = [
            [pool.submit(run, name, variant, options.seconds) for name in options.sets]
            for variant in options.variants
        ]
        rates = pool.map(range_test, options.sets if options.range_test else [])
        rows = [
            (title, *map(iou, [*scores, np.mean(scores)]))
            for found in ([each.result() for each in variant] for variant in runs)
            for title in found[0]
            for scores in [[each[title] for each in found]]
        ]
        table("Held-out mean IoU", ("variant", *options.sets, "mean"), rows)
        if options.range_test:
            table("Range test", ("set", "rate of least loss"), zip(options.sets, rates, strict=True))


if __name__ == "__main__":
    main()
