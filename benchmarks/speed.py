"""Time whole `forage` processes against the cost of merely decoding their input. For Linux.

Inputs are made once, from the real frames in ../shared or from a mosaic and a model that you name,
and kept in the work folder (about 15 GB). Figures are printed as Markdown.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

HERE = Path(__file__).resolve().parent
SHARED = HERE.parents[1] / "shared"
FORAGE = [sys.executable, "-m", "forage"]
FORMS = ("jpeg", "lzw", "strips", "rgba", "collar", "16-bit")


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_s: float
    peak_mb: float
    stdout: str


def measure(command, cpus=None, repeats=1, **environment):
    """The fastest of some runs, on `cpus` cores. This process stays small, as children inherit its peak."""
    cores = sorted(os.sched_getaffinity(0))[:cpus]
    timings = []
    for _ in range(repeats):
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            started = time.perf_counter()
            process = subprocess.Popen(
                list(map(str, command)), stdout=out, stderr=err, env=os.environ | environment,
                preexec_fn=lambda: os.sched_setaffinity(0, cores),
            )  # fmt: skip
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, status
            out.seek(0), err.seek(0)
            if status:
                sys.exit(f"{' '.join(map(str, command))} failed:\n{err.read()}")
            timings.append(Timing(seconds, sum(usage[:2]), usage.ru_maxrss * 1024 / 1e6, out.read()))
    best = min(timings, key=lambda timing: timing.seconds)
    return replace(best, peak_mb=max(timing.peak_mb for timing in timings))


def table(title, columns, rows):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
    for row in rows:
        cells = (f"{cell:,.{2 if cell < 100 else 0}f}" if isinstance(cell, float) else cell for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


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

    def floor_mosaic(self, mpx):
        return self.made(
            f"{mpx:g}mpx.tif", lambda path: [sys.executable, SHARED / "floor.py", "make", path, mpx]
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

    @cached_property
    def one_thread(self):
        return self.map(self.mosaic, threads=1)

    def floor(self):
        def rows():
            two, one, read = self.two_threads, self.one_thread, self.read(self.mosaic, self.options.repeats)
            timings = json.loads(two.stdout)["timings"]
            serial_s = two.seconds - timings["blocks_s"] + timings["writer_cpu_s"]
            yield "megapixels", megapixels(two)
            yield "decoding alone, two threads (s)", read.seconds
            yield "map, two threads (s)", two.seconds
            yield "**map / decoding**", two.seconds / read.seconds
            yield "peak memory (MB)", two.peak_mb
            yield "map, one thread (s)", one.seconds
            yield "gain from the second thread", one.seconds / two.seconds
            yield "serial: start-up, the writer and finishing (s)", serial_s
            yield "serial share of one thread's time (%)", 100 * serial_s / one.seconds
            yield "gain on 32 cores by Amdahl's law", one.seconds / (serial_s + (one.seconds - serial_s) / 32)

        return "Against decoding", ("measure", "value"), rows()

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

    def peers(self):
        crop = self.derived("4mpx.jpg", "photo", 2000, 2000)

        def rows():
            ours = megapixels(self.one_thread) / self.one_thread.seconds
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
    cases = ("floor", "forms", "sizes", "peers", "start")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--mosaic", type=Path, help="a tiled, georeferenced RGB mosaic of your own")
    parser.add_argument("--model", type=Path, help="default: trained on the hogweed set")
    parser.add_argument("--soy-model", type=Path, help="default: trained on the soy set")
    parser.add_argument("--mpx", type=float, default=400, help="size of the main mosaic")
    parser.add_argument("--sizes", type=float, nargs="+", default=(200, 2000), metavar="MPX")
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
