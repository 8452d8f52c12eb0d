"""Time every command and public function on a usual input, and on one ten times that. For Linux.

Inputs are made once, from the real frames in ../shared, and kept in the work folder (about 3 GB).
The table is printed as Markdown. docs/benchmarks.md has the method.
"""

import argparse
import os
import re
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from measuring import FORAGE, SHARED, Timing, measure, table

import forage

# Widths and heights, by scale.
SIZE, WIDE = {1: (10_000, 5000), 10: (25_000, 20_000)}, {1: (15_000, 1000), 10: (150_000, 1000)}
SMALL = 5000, 2000
BLANKS_ARE_GROUND = {"unlabelled": "ground"}


@dataclass(frozen=True)
class Row:
    """`inputs(make, n)` gives the arguments at scale `n`, 1 or 10. A dict among them holds the options."""

    call: str
    sizes: str
    inputs: Callable
    scales: tuple[int, ...] = (1, 10)

    @property
    def is_function(self):
        """A function is called once more beforehand, to import what it needs."""
        return not self.call.startswith("forage ")

    def __str__(self):
        return f"{self.call} {self.sizes}"


def compared(make, size, count, species=4):
    return make.patchy(*size, species), make.outlines(*size, count, species), BLANKS_ARE_GROUND


def blooming(make, n):
    return make.blooming(*SIZE[n], 500_000 * n)


def hogweed(make, n, species):
    return [make.HOGWEED / "train" if n == 1 else make.tenfold(species)]


def labels_on(make, size, count):
    return make.outlines(*size, count, 4), {"image": make.mosaic(*size), **BLANKS_ARE_GROUND}


# fmt: off
ROWS = [
    Row("load_model", "2, 20 species", lambda make, n: [make.model(2 * n)]),
    Row("open_map", "50, 500 Mpx", lambda make, n: [make.patchy(*SIZE[n])]),
    Row("read_labels", "20, 200 pictures", lambda make, n: [make.pictures(20 * n)]),
    Row("read_labels", "5,000, 50,000 polygons", lambda make, n: labels_on(make, SIZE[n], 5000 * n)),
    Row("window_features", "5, 50 Mpx", lambda make, n: [make.mosaic(1000 * n, 5000)]),
    Row("chips", "20, 200 pictures", lambda make, n: [make.pictures(20 * n), {"size_px": 512}]),
    Row("map", "20, 200 pictures", lambda make, n: [make.pictures(20 * n), make.trained("soy")]),
    Row("map", "15,000, 150,000 px wide", lambda make, n: [make.mosaic(*WIDE[n]), make.trained("soy")]),
    Row("map", "2, 20 species", lambda make, n: [make.mosaic(*SIZE[1]), make.model(2 * n)]),
    Row("map", "2, 20 counted species",
        lambda make, n: [make.mosaic(*SIZE[1], "portulaca"), make.model(2 * n, "portulaca")]),
    Row("explain", "2, 20 species", lambda make, n: [make.mosaic(*SMALL), (4000, 1000), make.model(2 * n)]),
    Row("compare", "20, 200 pictures",
        lambda make, n: [make.maps_of_pictures(20 * n), make.pictures(20 * n)]),
    Row("compare", "50, 500 Mpx with 5 chips",
        lambda make, n: [make.patchy(*SIZE[n]), make.labelled_chips(*SIZE[n])]),
    Row("compare", "15,000, 150,000 px wide", lambda make, n: compared(make, WIDE[n], 200 * n)),
    Row("compare", "2, 20 species", lambda make, n: compared(make, SIZE[1], 500, 2 * n)),
    Row("patches", "15,000, 150,000 px wide", lambda make, n: [make.patchy(*WIDE[n]), "patches.gpkg"]),
    Row("summarize", "2, 20 species in 5,000 cells",
        lambda make, n: [make.patchy(*SIZE[1], 2 * n), {"grid_m": 2}]),
    Row("summarize", "10, 100 hives", lambda make, n: [make.patchy(*SIZE[1]), {"hives": make.hives(10 * n)}]),
    Row("summarize", "4, 40 dates with 10 hives",
        lambda make, n: [make.season(4 * n), {"hives": make.hives(10)}]),
    Row("summarize", "20, 200 sites with 200, 2,000 zones",
        lambda make, n: [make.sites(20 * n), {"zones": make.zones(22_000 * n, 1000, 200 * n)}]),
    Row("sample", "2, 20 species", lambda make, n: [make.patchy(*SIZE[1], 2 * n), "sample"]),
    Row("estimate", "500, 5,000 points", lambda make, n: [make.answered(500 * n) / "checks.csv"]),
    Row("view", "15,000, 150,000 px wide", lambda make, n: [make.patchy(*WIDE[n]), "view.html"]),

    # The functions have by now compiled the commands' kernels.
    Row("forage info", "2, 20 species", lambda make, n: [make.model(2 * n)]),
    Row("forage chips", "50, 500 Mpx", lambda make, n: [make.mosaic(*SIZE[n])]),
    Row("forage map", "50, 500 Mpx", lambda make, n: [make.mosaic(*SIZE[n]), {"model": make.trained("soy")}]),
    Row("forage map", "200, 2,000 photos with GPS",
        lambda make, n: [make.drone_photos(200 * n), {"model": make.trained("portulaca")}]),
    Row("forage explain", "50, 500 Mpx",
        lambda make, n: [make.mosaic(*SIZE[n]), {"at": "4000,3000", "model": make.trained("soy")}]),
    Row("forage compare", "50, 500 Mpx with 5,000, 50,000 polygons",
        lambda make, n: compared(make, SIZE[n], 5000 * n)),
    Row("forage compare", "0.5, 5 million blooms with 5,000, 50,000 points",
        lambda make, n: [blooming(make, n), make.clicks(*SIZE[n], 5000 * n), BLANKS_ARE_GROUND]),
    Row("forage patches", "50, 500 Mpx with 5,000, 50,000 patches",
        lambda make, n: [make.patchy(*SIZE[n]), {"output": "patches.gpkg"}]),
    Row("forage summarize", "50, 500 Mpx with 5,000, 50,000 zones",
        lambda make, n: [make.patchy(*SIZE[n]), {"zones": make.zones(*SIZE[n], 5000 * n)}]),
    Row("forage summarize", "0.5, 5 million blooms in 500, 5,000 zones",
        lambda make, n: [blooming(make, n), {"zones": make.zones(*SIZE[n], 500 * n)}]),
    Row("forage summarize", "200, 2,000 photos with GPS in habitats",
        lambda make, n: [make.maps_of_drone_photos(200 * n),
                         {"habitats": make.habitats(), "hives": make.hive_among_habitats()}]),
    Row("forage sample", "200, 2,000 photos with GPS",
        lambda make, n: [make.maps_of_drone_photos(200 * n), {"output": "sample"}]),
    Row("forage sample", "0.5, 5 million blooms", lambda make, n: [blooming(make, n), {"output": "sample"}]),
    Row("forage sample", "50, 500 Mpx", lambda make, n: [make.patchy(*SIZE[n]), {"output": "sample"}]),
    Row("forage estimate", "500, 5,000 points", lambda make, n: [make.answered(500 * n) / "checks.csv"]),
    Row("forage view", "50, 500 Mpx", lambda make, n: [make.patchy(*SIZE[n]), {"output": "view.html"}]),
    Row("forage view", "0.5, 5 million blooms", lambda make, n: [blooming(make, n), {"output": "view.html"}]),
    Row("forage demo", "its one size", lambda make, n: [], scales=(1,)),
    Row("forage train", "16, 160 pictures of 1, 20 species", lambda make, n: hogweed(make, n, 20)),
    Row("forage train", "portulaca's 1,370 clicks",
        lambda make, n: [SHARED / "data/portulaca/train"], scales=(1,)),
    Row("forage audit", "16, 160 pictures", lambda make, n: hogweed(make, n, 1)),
]
# fmt: on


def elsewhere():
    """A fresh process. This one must stay small, as children inherit its peak memory."""
    return ProcessPoolExecutor(1, get_context("spawn"))


def inputs_of(index):
    """The arguments and options of each run of a row."""
    row, make = ROWS[index], import_module("timing_inputs")
    runs = [list(row.inputs(make, scale)) for scale in [1] * row.is_function + [*row.scales]]
    return [(run[:-1], run[-1]) if run and isinstance(run[-1], dict) else (run, {}) for run in runs]


def time_command(call, arguments, options):
    flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
        return measure([*FORAGE, call.split()[1], *arguments, *flags], cpus=2)


def time_function(name, arguments, options):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
        wall, cpu = time.perf_counter(), time.process_time()
        getattr(forage, name)(*arguments, **options)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return Timing(wall, cpu, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, "")


def time_row(row, runs):
    if not row.is_function:
        return [time_command(row.call, *run) for run in runs]
    with elsewhere() as process:
        return [process.submit(time_function, row.call, *run).result() for run in runs][1:]


def cells(row, inputs, cpu):
    try:
        timings = time_row(row, inputs.result())
    except (Exception, SystemExit) as error:
        return [f"FAILED: {' '.join(str(error).split())[-300:]}", *[""] * 5]
    figures = [(each.cpu_s if cpu else each.seconds, each.peak_mb) for each in timings]
    if len(figures) == 1:
        return [figures[0][0], "", "", figures[0][1], "", ""]
    (usual_s, usual_mb), (large_s, large_mb) = figures
    seconds = [f"{each:.3f}" if each < 0.1 else each for each in (usual_s, large_s)]
    return [*seconds, f"{large_s / usual_s:.1f}", usual_mb, large_mb, f"{large_mb / usual_mb:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regular expression, as in '^map|species'")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "forage-timings")
    parser.add_argument("--prepare", action="store_true", help="only make the inputs")
    parser.add_argument("--cpu", action="store_true", help="give CPU seconds, for a busy machine")
    options = parser.parse_args()
    if not SHARED.exists():
        parser.error("the inputs are made from ../shared, which is missing")
    options.work.mkdir(parents=True, exist_ok=True)
    os.chdir(options.work)

    with elsewhere() as process:
        chosen = [index for index, row in enumerate(ROWS) if re.search(options.rows, str(row))]
        inputs = {ROWS[index]: process.submit(inputs_of, index) for index in chosen}
    if options.prepare:
        for each in inputs.values():
            each.result()
        return
    seconds = "CPU s" if options.cpu else "s"
    columns = "call", "usual, large input", seconds, "large", "ratio", "MB", "large", "ratio"
    rows = ([f"`{row.call}`", row.sizes, *cells(row, each, options.cpu)] for row, each in inputs.items())
    table("Every command and function", columns, rows)


if __name__ == "__main__":
    main()
