"""Train deep models on each real set's train/, score val/ with score.py, and time the gate.

Models are kept in the work folder for the other cases. Training fills two cores, so run nothing else.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from accuracy import SETS, iou, run, score
from speed import FORAGE, HERE, SHARED, measure, megapixels, table


class Benchmark:
    def __init__(self, options):
        self.work, self.sets, self.minutes = options.work, options.sets, options.minutes
        self.work.mkdir(parents=True, exist_ok=True)

    def training(self):
        def rows():
            for name in self.sets:
                options = ["--deep", "--minutes", self.minutes, "-o", self.model(name), "--overwrite"]
                timing = measure([*FORAGE, "train", SHARED / "data" / name / "train", *options], 2)
                self.made("ungated", self.model(name, "ungated"), self.model(name))
                yield name, timing.seconds, timing.peak_mb

        return "Training on two cores", ("set", "seconds", "peak MB"), rows()

    def accuracy(self):
        def rows():
            for name in self.sets:
                val = SHARED / "data" / name / "val"
                gated, ungated = (
                    score(val, self.map(val, name, kind, 2)[0]) for kind in ("gated", "ungated")
                )
                yield from ((name, species, iou(gated[species]), iou(ungated[species])) for species in gated)

        return "IoU on val/", ("set", "species", "IoU", "without the gate"), rows()

    def gate(self):
        def rows():
            # Soy's only squares without a label are full of soy, in a frame where it wasn't outlined.
            for name in (each for each in self.sets if each != "soy"):
                if not (split := self.work / f"plain-{name}" / "val").exists():
                    self.made("plain", split.parent, SHARED / "data" / name)
                (maps, gated), (all_maps, ungated) = (
                    self.map(split / "mosaic.tif", name, kind, 1) for kind in ("gated", "ungated")
                )
                speeds = [megapixels(timing) / timing.seconds for timing in (gated, ungated)]
                scores = [iou(score(split, each)["mean"]) for each in (maps, all_maps)]
                yield name, *speeds, speeds[0] / speeds[1], *scores, gated.peak_mb

        columns = "set", "Mpx/s", "without the gate", "gain", "mean IoU", "without the gate", "peak MB"
        return "Nine-tenths plain ground, on one core", columns, rows()

    def model(self, name, kind="gated"):
        return self.work / f"{name}-{kind}.forage"

    def made(self, function, target, source):
        run(sys.executable, HERE / "deep_inputs.py", function, target, source)

    def map(self, source, name, kind, threads):
        maps = self.work / f"maps-{name}-{kind}-{source.stem}"
        options = ["-m", self.model(name, kind), "-o", maps, "--threads", threads, "--overwrite", "--json"]
        return maps, measure([*FORAGE, "map", source, *options], threads)


def main():
    cases = ("training", "accuracy", "gate")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "forage-deep")
    options = parser.parse_args()
    benchmark = Benchmark(options)
    for case in options.cases:
        table(*getattr(benchmark, case)())


if __name__ == "__main__":
    main()
