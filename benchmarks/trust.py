"""Does the audit catch faults that were planted in the real sets, and do train's scores hold?

Each part prints a table, as Markdown.
"""

import argparse
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import planting

import forage
from forage.classes import UNKNOWN
from forage.dataset.prepare import prepare
from forage.diagnostics.findings import ALARM, judge_scores, judge_shortcuts, judge_species
from forage.diagnostics.held_out import map_by_folds
from forage.diagnostics.label_errors import describe_plants, find_mistakes, find_suspects, tell_species_apart
from forage.diagnostics.shortcuts import find_shortcuts
from forage.models.window.fit import Settings, fit_stages
from forage.models.window.learner import WindowLearner
from forage.parallel import single_threaded_libraries, thread_count
from forage.raster.reader import open_picture
from forage.training.cross_validation import score_tiles

SHARED = Path(__file__).resolve().parents[2] / "shared"
SETS = ("hogweed", "peanut", "soy")
PLANTED = {"peanut": ("peanut", "soy"), "soy": ("caruru_weed", "peanut")}
"""For each set, the species that gets a fault, and the set whose soil becomes its background."""


class Bench:
    def __init__(self, options, scratch):
        self.options, self.scratch, self.seed = options, scratch, options.seed
        self.settings, self.threads = Settings(effort=options.effort), thread_count(options.threads)

    def rng(self):
        return np.random.default_rng(self.seed)

    def labels(self, name, split="train"):
        return forage.read_labels(SHARED / "data" / name / split)

    def dataset(self, labels):
        return prepare(labels, self.settings.grid.wide_px, seed=self.seed)

    def held_out(self, labels):
        return map_by_folds(self.dataset(labels), WindowLearner(self.settings), self.seed, self.threads)

    def model(self, name):
        path = (self.options.models or self.scratch) / f"{name}-{self.seed}.forage"
        if not path.exists():
            forage.train(self.labels(name), path, seed=self.seed, threads=self.threads)
        return forage.load_model(path)

    def map(self, pictures, name):
        return forage.map(
            pictures, self.model(name), tempfile.mkdtemp(dir=self.scratch), threads=self.threads
        )


def shortcuts(bench):
    cues = "light", "picture_light", "background", "picture"
    yield "Highest AUC", *cues, "Alarms"
    for name in SETS:
        labels = bench.labels(name)
        cases = {"untouched": labels}
        if name in PLANTED:
            species, donor = PLANTED[name]
            soil = max(bench.labels(donor), key=lambda each: each.pixel_counts[0]).picture.read().rgb
            cases[f"pictures of {species} darkened"] = planting.darkened(labels, species)
            cases[f"{species} on other soil"] = planting.on_one_background(labels, species, soil, bench.rng())
        for case, altered in cases.items():
            found = find_shortcuts(bench.dataset(altered).tiles, labels.classes, bench.seed)
            best = [f"{max(each.auc for each in found if each.cue == cue):.2f}" for cue in cues]
            yield f"{name}, {case}", *best, alarms(judge_shortcuts(found))


def videos(bench):
    """Whether soy's weeds really are tied to some ground, from its labels and file names alone."""
    labels = bench.labels("soy")
    counts = Counter((each.name.split("_")[0], plant.code) for each in labels for plant in each.plants)
    yield "Plants in soy's video", *labels.classes[1:]
    for video in sorted({video for video, _ in counts}):
        yield video, *(counts[video, code] for code in range(1, len(labels.classes)))


def soil_brightness(bench):
    """Whether peanut really is tied to darker pictures."""
    labels, greys = bench.labels("peanut"), {"with peanut": [], "without": []}
    for each in labels:
        has_peanut = each.pixel_counts[labels.classes.index("peanut")]
        greys["with peanut" if has_peanut else "without"].append(
            each.picture.read().rgb[:, each.rasterise() == 0].mean()
        )
    yield "Peanut's pictures", "How many", "Mean grey of the ground: least", "median", "most"
    for case, values in greys.items():
        yield case, len(values), *np.percentile(values, [0, 50, 100]).round().astype(int)


def shuffled(bench):
    yield "Labels", "Mean IoU", "By guessing", "Species AUC", "Alarms"
    for case, shuffle in (
        ("labels shuffled among pictures", planting.with_labels_shuffled),
        ("species shuffled among plants", planting.with_species_shuffled),
    ):
        held_out = bench.held_out(shuffle(bench.labels("peanut"), bench.rng()))
        aucs = tell_species_apart(
            describe_plants(held_out.labelled, bench.threads), held_out.classes, bench.seed
        )
        scores = (
            held_out.validation.mean_iou,
            held_out.validation.guessing_iou,
            max(auc.value for auc in aucs.values()),
        )
        verdicts = [*judge_scores(held_out.validation, held_out.findings), *judge_species(aucs)]
        yield f"peanut, {case}", *(f"{score:.2f}" for score in scores), alarms(verdicts)


def wrong_species(bench):
    yield "Set", "Plants given a wrong species", "Among as many top suspects"
    for name in PLANTED:
        labels, planted = planting.with_wrong_species(bench.labels(name), 0.1, bench.rng())
        maps = bench.held_out(labels).labelled
        suspects = find_suspects(
            describe_plants(maps, bench.threads), find_mistakes(maps), labels.classes, bench.seed
        )
        found = planting.found_among(suspects[: len(planted)], planted)
        yield name, len(planted), f"{found} ({found / len(planted):.1%})"


def estimates(bench):
    yield "Mean IoU", "`train`'s estimate", "On val", "Gap", "A random window split would claim"
    for name in SETS:
        model, val = bench.model(name), bench.labels(name, "val")
        on_val = forage.compare(bench.map([each.picture for each in val], name), val, None).mean_iou
        claim = random_window_score(bench.dataset(bench.labels(name)), model, bench.settings, bench.rng())
        own = model.validation.mean_iou
        yield name, f"{own:.3f}", f"{on_val:.3f}", f"{own - on_val:+.3f}", f"{claim:.3f}"


def random_window_score(dataset, model, settings, rng):
    """Hold out a third of the cells at random, as if neighbouring windows were independent."""
    stride, training, held_out = settings.grid.stride_px, [], []
    for tile in dataset.tiles:
        rows, columns = (np.arange(side) // stride for side in tile.codes.shape)
        held = (rng.random((rows[-1] + 1, columns[-1] + 1)) < 1 / 3)[rows][:, columns]
        training.append(replace(tile, codes=np.where(held, np.uint8(UNKNOWN), tile.codes)))
        held_out.append(replace(tile, codes=np.where(held, tile.codes, np.uint8(UNKNOWN))))
    stages = fit_stages(training, len(model.classes), settings, rng)
    return score_tiles(replace(model.predictor, stages=stages), held_out, model.classes).mean_iou


def unfamiliar(bench):
    yield "Model", "Pictures", "Unfamiliar"
    drone = [
        open_picture(path)
        for path in sorted((SHARED / "data/drone").iterdir())
        if path.suffix.lower() == ".jpg"
    ]
    cases = [("soy", "the drone photos", drone)]
    cases += [(name, f"{name}'s val", [each.picture for each in bench.labels(name, "val")]) for name in SETS]
    for name, case, pictures in cases:
        # A set's pictures are all of one size.
        shares = [found.summary["unfamiliar_share"] for found in bench.map(pictures, name)]
        yield name, case, f"{np.mean(shares):.1%}"


def alarms(verdicts):
    found = (" ".join([f"`{each.kind}`", *each.species]) for each in verdicts if each.level == ALARM)
    return "; ".join(found) or "none"


PARTS = {
    part.__name__: part
    for part in (shortcuts, videos, soil_brightness, shuffled, wrong_species, estimates, unfamiliar)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--models", type=Path, help="a folder that keeps SET-SEED.forage between runs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1, help="of the fits to altered labels")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, single_threaded_libraries():
        for name in options.parts or PARTS:
            rows = PARTS[name](Bench(options, Path(scratch)))
            columns = next(rows)
            print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
            for row in rows:
                print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
