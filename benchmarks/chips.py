"""Do chips that a model chooses teach it more than as many random ones?

A set's train/ pictures are the pool, and its labels stand in for the person who labels chips. For each seed,
a first model is trained on random chips. Then the same number are added, chosen by that model or at random,
and each model is scored on val/. Figures are printed as Markdown.
"""

import argparse
import base64
import json
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np

import forage

SHARED = Path(__file__).resolve().parents[2] / "shared"
ARMS = ("first chips only", "plus random chips", "plus chosen chips")


def label(chip, truth):
    """Write the chip's true labels, over any draft."""
    labels = truth[chip.place.fingerprint]
    codes = labels.rasterise(chip.place.window)
    names = dict(enumerate(labels.classes)) | {255: "__ignore__"}
    shapes = [
        {
            "label": names[code],
            "shape_type": "mask",
            "points": [[0, 0], [codes.shape[1] - 1, codes.shape[0] - 1]],
            "mask": base64.b64encode(cv2.imencode(".png", (codes == code).astype(np.uint8))[1]).decode(),
        }
        for code in np.unique(codes[codes > 0]).tolist()
    ]
    document = {"flags": {"complete": True}, "shapes": shapes, "imagePath": chip.path.name}
    chip.path.with_suffix(".json").write_text(json.dumps(document))


def copy_chips(chips, folder):
    folder.mkdir(parents=True)
    for chip in chips:
        shutil.copy(chip.path, folder)
        shutil.copy(chip.path.with_suffix(".json"), folder)
    return folder


def score(model, val, folder):
    maps = forage.map([labels.picture for labels in val], model, folder / "maps")
    return forage.compare(maps, val, None).mean_iou


def run_seed(seed, everything, truth, val, work, options):
    """The mean IoU of each of `ARMS`."""
    shuffled = [everything[index] for index in np.random.default_rng(seed).permutation(len(everything))]
    first = copy_chips(shuffled[: options.first], work / "first")
    random = copy_chips(shuffled[: options.first + options.added], work / "random")
    chosen = copy_chips(shuffled[: options.first], work / "chosen")
    first_model = forage.train(first, work / "first.forage", seed=seed)
    pool = [labels.picture for labels in truth.values()]
    for chip in forage.chips(
        pool, first_model, chosen, count=options.added, size_px=options.size, seed=seed
    ).chips:
        label(chip, truth)
    scores = [score(first_model, val, first)]
    for folder in (random, chosen):
        scores.append(score(forage.train(folder, folder.with_suffix(".forage"), seed=seed), val, folder))
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", type=Path, default=SHARED / "data/soy", help="has train/ and val/")
    parser.add_argument("--size", type=int, default=320, help="side of a chip, in pixels")
    parser.add_argument("--first", type=int, default=12, help="random chips that both arms start from")
    parser.add_argument("--added", type=int, default=24, help="chips that each arm adds")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    truth = {labels.picture.fingerprint: labels for labels in forage.read_labels(options.set / "train")}
    val = forage.read_labels(options.set / "val")
    with tempfile.TemporaryDirectory() as scratch:
        pool = [labels.picture for labels in truth.values()]
        everything = forage.chips(pool, None, Path(scratch, "all"), count=10**6, size_px=options.size).chips
        everything = sorted(everything, key=lambda chip: chip.path)
        for chip in everything:
            label(chip, truth)
        seeds = range(options.seeds)
        scores = np.array(
            [run_seed(seed, everything, truth, val, Path(scratch, str(seed)), options) for seed in seeds]
        )

    print(
        f"{options.set.name}: {options.first} + {options.added} of {len(everything)} chips of {options.size} "
        "px\n"
    )
    print(f"| Mean IoU on val | {' | '.join(f'seed {seed}' for seed in seeds)} | mean |")
    print("|---" * (options.seeds + 2) + "|")
    for arm, row in zip(ARMS, scores.T, strict=True):
        print(f"| {arm} | {' | '.join(f'{value:.3f}' for value in [*row, row.mean()])} |")


if __name__ == "__main__":
    main()
