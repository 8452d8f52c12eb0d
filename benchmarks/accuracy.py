"""Train on each real set's train/, map its val/, and score the maps with the independent score.py.

Figures are means over the seeds, printed as Markdown. Models are kept in the work folder, and reused.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from speed import FORAGE, HERE, SHARED, measure, table

SETS = ("hogweed", "peanut", "soy")
ALTERATIONS = ("darker", "brighter", "turned")


class Benchmark:
    def __init__(self, options):
        self.work, self.seeds, self.jobs = options.work, range(options.seeds), options.jobs
        self.work.mkdir(parents=True, exist_ok=True)

    def made(self, kind, name, seed=0):
        """A changed copy of a set's labels or pictures. See variations.py."""
        folder = self.work / f"{name}-{kind}-{seed}"
        if not folder.exists():
            run(sys.executable, HERE / "variations.py", kind, SHARED / "data" / name, folder, seed)
        return folder

    def model(self, name, seed, labels="all"):
        path = self.work / (f"{name}-{seed}.forage" if labels == "all" else f"{name}-{labels}-{seed}.forage")
        if not path.exists():
            source = SHARED / "data" / name / "train" if labels == "all" else self.made(labels, name, seed)
            run(*FORAGE, "train", source, "-o", path, "--seed", seed, "--threads", 1)
        return path

    def maps(self, model, split):
        folder = self.work / f"maps-{model.stem}-{split.parent.name}"
        run(*FORAGE, "map", split, "-m", model, "-o", folder, "--threads", 1)
        return folder

    def scores(self, name, labels="all", split=None):
        """Each species' IoU and their mean, for each seed."""
        split = split or SHARED / "data" / name / "val"
        with ThreadPoolExecutor(self.jobs) as pool:
            return list(
                pool.map(
                    lambda seed: score(split, self.maps(self.model(name, seed, labels), split)), self.seeds
                )
            )

    def train_all(self, labels):
        with ThreadPoolExecutor(self.jobs) as pool:
            list(
                pool.map(
                    lambda job: self.model(*job, labels),
                    [(name, seed) for seed in self.seeds for name in SETS],
                )
            )

    def species(self):
        def rows():
            self.train_all("all")
            for name in SETS:
                found, val = self.scores(name), SHARED / "data" / name / "val"
                output = ["-o", self.work / f"comparison-{name}", "--no-overlays", "--json"]
                compared = json.loads(
                    run(*FORAGE, "compare", self.maps(self.model(name, 0), val), val, *output)
                )
                for species in found[0]:
                    values = [each[species] for each in found]
                    own = compared["mean_iou"] if species == "mean" else compared["classes"][species]["iou"]
                    yield name, species, iou(np.mean(values)), ", ".join(map(iou, values)), iou(own)

        return "Species", ("set", "species", "IoU", "each seed", "first seed by `forage compare`"), rows()

    def row(self, title, scores_of):
        means = [np.mean([each["mean"] for each in scores_of(name)]) for name in SETS]
        return title, *map(iou, [*means, np.mean(means)])

    def labels(self):
        def rows():
            for labels in ("all", "quarter", "sparse"):
                self.train_all(labels)
                yield self.row(labels, lambda name, labels=labels: self.scores(name, labels))

        return "Fewer labels", ("labels", *SETS, "mean"), rows()

    def light(self):
        def rows():
            yield self.row("as taken", self.scores)
            for kind in ALTERATIONS:
                yield self.row(
                    kind, lambda name, kind=kind: self.scores(name, split=self.made(kind, name) / "val")
                )

        return "Altered pictures", ("val pictures", *SETS, "mean"), rows()

    def forest(self):
        def scores(name):
            folder = self.work / f"maps-forest-{name}"
            if not folder.exists():
                run(sys.executable, HERE / "forest.py", SHARED / "data" / name, folder)
            return [score(SHARED / "data" / name / "val", folder)]

        return "Peer", ("method", *SETS, "mean"), (self.row("random forest", scores) for _ in range(1))

    def blooms(self):
        def rows():
            import forage
            from forage.metrics import Confusion
            from forage.synthetic.shrubs import bloom_scene

            found = []
            for seed in self.seeds:
                scene, other = bloom_scene(2 * seed, 1600), bloom_scene(2 * seed + 1, 1400)
                model = forage.train(scene.truth, None, image=scene.rgb, class_names=scene.classes, seed=seed)
                mapped = model.predictor.predict(other.rgb, np.ones(other.truth.shape, bool)).species
                found.append(Confusion.from_codes(other.classes, other.truth, mapped).species)
            for name in found[0]:
                yield name, iou(np.mean([each[name].iou for each in found]))

        return "Generated blooms (a check, not accuracy)", ("species", "IoU"), rows()

    def cost(self):
        def rows():
            sources = [(name, SHARED / "data" / name / "train") for name in SETS]
            for name, source in [*sources, ("peanut, ten times", self.made("tenfold", "peanut"))]:
                timing = measure(
                    [*FORAGE, "train", source, "-o", self.work / "timed.forage", "--overwrite"], 2
                )
                yield name, timing.seconds, timing.peak_mb

        return "Training on two cores", ("labels", "seconds", "peak MB"), rows()


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def score(split, maps):
    lines = run(sys.executable, SHARED / "score.py", split, maps).splitlines()
    return {name: float(value) for name, value in map(str.split, lines)}


def iou(value):
    return f"{value:.3f}"


def main():
    cases = ("species", "light", "labels", "blooms", "forest", "cost")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2, help="trainings at once")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "forage-accuracy")
    options = parser.parse_args()
    if not (SHARED / "score.py").exists():
        parser.error("this needs the labelled sets and score.py in ../shared")
    benchmark = Benchmark(options)
    for case in options.cases:
        table(*getattr(benchmark, case)())


if __name__ == "__main__":
    main()
