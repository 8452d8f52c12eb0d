"""Time whole `forage` processes against the cost of merely decoding their input. For Linux.

Inputs are made once, from the real frames in ../shared or from a mosaic and a model that you name,
and kept in the work folder (about 15 GB). Figures are printed as Markdown.
"""

import argparse
import json
import shutil
import sys
import tempfile
from functools import cached_property
from pathlib import Path

from measuring import FORAGE, HERE, SHARED, measure, table

SAMPLES_PER_S = 100
FORMS = ("jpeg", "lzw", "strips", "rgba", "collar", "16-bit")
AS_ON_A_SERVER = """
import forage.cli, forage.parallel
forage.parallel.tune_process()
import forage.mapping.map
forage.mapping.map._THREADS_SHARING_A_GIL = 1
forage.cli.main()
"""
"""The command, with a mosaic's blocks in worker processes on even two cores."""
WORKERS_START = """
import os, forage.parallel
forage.parallel.tune_process()
import forage.mapping.pipeline, forage.models.window.predictor, numpy
forage.features.extract.box_sum(numpy.ones((1, 1, 1), "f"), 1)
os._exit(0)
"""


def megapixels(timing):
    size = json.loads(timing.stdout)["input"]
    return size["width"] * size["height"] / 1e6


class Benchmark:
    """Each case gets its inputs and returns its table lazily, so that --prepare can stop before timing."""

    def __init__(self, options):
        self.options, self.work = options, options.work
        self.work.mkdir(parents=True, exist_ok=True)
        self.model = options.model or self.trained("hogweed")
        self.mosaic = options.mosaic or self.floor_mosaic(options.mpx)

    def made(self, name, command):
        """A file in the work folder, made by `command(path)` unless it is there."""
        path = self.work / name
        if not path.exists():
            print(f"making {path}", file=sys.stderr)
            measure(command(unfinished := path.with_name(f"unfinished-{name}")))
            unfinished.rename(path)
        return path

    def trained(self, name):
        labels = SHARED / "data" / name / "train"
        return self.made(
            f"{name}.forage",
            lambda path: [*FORAGE, "train", labels, "--gsd-cm", 0.7, "-o", path, "--overwrite"],
        )

    def floor_mosaic(self, mpx, name="hogweed"):
        return self.made(
            f"{name}-{mpx:g}.tif", lambda path: [sys.executable, SHARED / "floor.py", "make", path, mpx, name]
        )

    def derived(self, name, function, *arguments, source=None):
        source = source or self.mosaic
        script = [sys.executable, HERE / "mosaics.py", function]
        return self.made(f"{source.stem}-{name}", lambda path: [*script, path, source, *arguments])

    def read(self, mosaic, repeats=1):
        reader = [HERE / "peers.py", "decode"] if self.options.mosaic else [SHARED / "floor.py", "read"]
        return measure([sys.executable, *reader, mosaic, 2], 2, repeats)

    def map(self, mosaic, threads=2, repeats=1, model=None, **environment):
        with mosaic.open("rb") as file:
            while file.read(2**22):  # into the page cache, as it is for the floor
                pass
        options = ["-m", model or self.model, "-o", self.work / "maps", "--threads", threads]
        return measure(
            [*FORAGE, "map", mosaic, *options, "--overwrite", "--json"], threads, repeats, **environment
        )

    @cached_property
    def photo(self):
        return self.derived("9mpx.jpg", "photo", 4000, 2250)

    @cached_property
    def two_threads(self):
        return self.map(self.mosaic, repeats=self.options.repeats)

    def floor(self):
        cases = {"stands": (self.mosaic, self.model)}
        if not self.options.mosaic:
            cases["counted blooms"] = (
                self.floor_mosaic(self.options.mpx, "portulaca"),
                self.trained("portulaca"),
            )

        def rows():
            for name, (mosaic, model) in cases.items():
                read, one = self.read(mosaic, self.options.repeats), self.map(mosaic, 1, model=model)
                made_by_one = self.map_digests(mosaic)
                two = self.map(mosaic, repeats=self.options.repeats, model=model)
                is_same = "yes" if self.map_digests(mosaic) == made_by_one else "no"
                figures = read.seconds, two.seconds, two.seconds / read.seconds, two.peak_mb
                yield name, *figures, one.seconds / two.seconds, is_same

        columns = "decoding (s)", "map (s)", "map / decoding", "peak MB", "gain from the second thread"
        return "Against decoding", ("model", *columns, "same map and points"), rows()

    def map_digests(self, mosaic):
        return measure(
            [sys.executable, HERE / "mosaics.py", "digest", self.work / "maps" / mosaic.stem]
        ).stdout

    def serial(self):
        """What 32 cores couldn't share: the command's own time in the GIL, and its workers' start."""
        cases = {
            f"{self.options.sizes[-1]:,g} Mpx": self.floor_mosaic(self.options.sizes[-1]),
            f"{self.options.photos:,} photos": self.derived("photos", "photos", self.options.photos),
        }

        def rows():
            start_s = measure([sys.executable, "-c", WORKERS_START], 1, self.options.repeats).seconds
            for name, source in cases.items():
                command = ["map", source, "-m", self.model, "-o", self.work / "serial", "--overwrite"]
                one_s = measure([*FORAGE, *command, "--threads", 1], 1).seconds
                with tempfile.NamedTemporaryFile("r") as stacks:
                    sampling = ["--gil", "--nonblocking", "--rate", SAMPLES_PER_S, "--format", "raw"]
                    spy = ["py-spy", "record", *sampling, "--output", stacks.name, "--"]
                    two_s = measure([*spy, sys.executable, "-c", AS_ON_A_SERVER, *command], 2).seconds
                    held_s = sum(int(line.split()[-1]) for line in stacks) / SAMPLES_PER_S
                shutil.rmtree(self.work / "serial")
                serial_s = held_s + start_s
                gain = one_s / (serial_s + 2 * (two_s - serial_s) / 32)
                yield name, one_s, two_s, held_s, start_s, 100 * serial_s / one_s, gain

        columns = "one thread (s)", "two workers", "GIL held", "workers' start", "% of one thread's"
        return "What can't be shared", ("input", *columns, "gain on 32 cores"), rows()

    def forms(self):
        inputs = [(name, self.derived(f"{name}.tif", "form", name), None) for name in FORMS]
        inputs.append(("resampled", self.derived("finer.tif", "finer", self.model), None))
        inputs.append(("strips, 50,000 px wide", self.derived("wide.tif", "wide"), None))
        if not self.options.mosaic:
            soy = self.derived("soy.tif", "frames", SHARED / "data/soy/val")
            inputs.append(("soy frames, three species", soy, self.options.soy_model or self.trained("soy")))

        def rows():
            for name, mosaic, model in inputs:
                # The first resampled run may compile.
                run = self.map(mosaic, model=model, repeats=2 if name == "resampled" else 1)
                yield name, run.seconds, run.seconds / self.two_threads.seconds, run.peak_mb

        return "Other forms", ("form", "seconds", "against tiled DEFLATE", "peak MB"), rows()

    def sizes(self):
        mosaics = [self.mosaic] if self.options.mosaic else map(self.floor_mosaic, self.options.sizes)
        inputs = [
            (each, self.derived("labels.geojson", "labels", self.model, source=each)) for each in mosaics
        ]

        def rows():
            for mosaic, labels in inputs:
                run, read = self.map(mosaic), self.read(mosaic)
                options = ["--unlabelled", "ground", "-o", self.work / "comparison"]
                compare = measure([*FORAGE, "compare", json.loads(run.stdout)["map"], labels, *options], 2)
                shutil.rmtree(self.work / "comparison")
                mpx = megapixels(run)
                mapping = run.seconds, 1000 * run.seconds / mpx, run.seconds / read.seconds, run.peak_mb
                yield mpx, *mapping, compare.seconds, compare.peak_mb

        columns = "Mpx", "map (s)", "ms per Mpx", "map / decoding", "peak MB", "compare (s)", "its peak MB"
        return "Size", columns, rows()

    def deep(self):
        """Soy's plants are everywhere, so the gate saves little. It needs the deep extra."""
        labels = SHARED / "data/soy/train"
        models = {
            "default": self.options.soy_model or self.trained("soy"),
            "deep": self.options.deep_model
            or self.made("deep.forage", lambda path: [*FORAGE, "train", labels, "--deep", "-o", path]),
        }
        mosaic = self.derived("soy.tif", "frames", SHARED / "data/soy/val", source=self.floor_mosaic(50))

        def rows():
            read = self.read(mosaic)
            for name, model in models.items():
                run = self.map(mosaic, model=model)
                yield name, run.seconds, run.seconds / read.seconds, run.peak_mb

        return "50 Mpx of soy", ("model", "seconds", "map / decoding", "peak MB"), rows()

    def peers(self):
        crop = self.derived("4mpx.jpg", "photo", 2000, 2000)

        def rows():
            one_thread = self.map(self.mosaic, threads=1)
            ours = megapixels(one_thread) / one_thread.seconds
            yield "forage map, the whole job", ours, 1.0
            loop = 4 / float(measure([sys.executable, HERE / "peers.py", "texture", crop], 1).stdout)
            yield "scikit-image GLCM loop, texture alone", loop, ours / loop
            if otb := shutil.which("otbcli_HaralickTextureExtraction"):
                settings = "-channel 2 -step 20 -parameters.xrad 50 -parameters.yrad 50 -parameters.nbbin 8"
                command = [otb, "-in", crop, *settings.split(), "-out", self.work / "haralick.tif"]
                speed = 4 / measure(command, 1, ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS="1").seconds
                yield "Orfeo ToolBox Haralick, texture alone", speed, ours / speed

        return "One core", ("program", "Mpx/s", "forage is faster by"), rows()

    def start(self):
        def rows():
            yield "`forage --help`", measure([*FORAGE, "--help"], 2, 5).seconds
            yield "a 9 Mpx photo", self.map(self.photo, repeats=self.options.repeats).seconds
            with tempfile.TemporaryDirectory() as empty:
                yield "the same, compiling first", self.map(self.photo, NUMBA_CACHE_DIR=empty).seconds

        return "Start-up", ("command", "seconds"), rows()


def main():
    cases = ("floor", "serial", "forms", "sizes", "deep", "peers", "start")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--mosaic", type=Path, help="a tiled, georeferenced RGB mosaic of your own")
    parser.add_argument("--model", type=Path, help="default: trained on the hogweed set")
    parser.add_argument("--soy-model", type=Path, help="default: trained on the soy set")
    parser.add_argument("--deep-model", type=Path, help="default: the same, with --deep")
    parser.add_argument("--mpx", type=float, default=400, help="size of the main mosaic")
    parser.add_argument("--sizes", type=float, nargs="+", default=(200, 2000), metavar="MPX")
    parser.add_argument("--photos", type=int, default=2000, help="in the batch, of 2 Mpx each")
    parser.add_argument("--repeats", type=int, default=3, help="of the headline timings; the fastest counts")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "forage-speed")
    parser.add_argument("--prepare", action="store_true", help="only make the inputs")
    options = parser.parse_args()
    if not (SHARED / "floor.py").exists() and not (options.mosaic and options.model):
        parser.error("without ../shared, give --mosaic and --model")

    benchmark = Benchmark(options)
    tables = [getattr(benchmark, case)() for case in options.cases]
    benchmark.map(benchmark.photo)  # so that no timed run compiles
    if not options.prepare:
        for title, columns, rows in tables:
            table(title, columns, rows)


if __name__ == "__main__":
    main()
