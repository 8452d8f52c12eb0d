"""Time `patches` and `summarize` against mapping, and see how often estimated intervals hold the truth.

They are timed on a generated map with 100 ragged patches a megapixel and 1,000 zones that cover it, and on
the model's own map. Mapping is timed on a mosaic of the same size, made as in speed.py. For Linux.
"""

import argparse
import json
import math
import resource
import sys
import tempfile
from pathlib import Path

from speed import FORAGE, SHARED, Benchmark, measure, megapixels, table

TILE_PX, SPACING_PX, CELL_PX = 1000, 100, 20
CLASSES = ["ground", "A", "B", "C", "D"]


def make_map(path, mpx):
    import cv2
    import numpy as np
    from rasterio import Affine
    from rasterio.crs import CRS

    from forage.imagery import Grid, writing_raster
    from forage.mapping.files import MapFiles

    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 40, endpoint=False)
    tiles = np.zeros((8, TILE_PX, TILE_PX), np.uint8)
    for tile in tiles:
        for corner in np.ndindex(TILE_PX // SPACING_PX, TILE_PX // SPACING_PX):
            radii = rng.uniform(8, 32) * rng.uniform(0.8, 1.2, (len(angles), 1))
            centre = SPACING_PX * np.array(corner) + rng.uniform(40, 60, 2)
            outline = centre + radii * np.column_stack([np.cos(angles), np.sin(angles)])
            cv2.fillPoly(tile, [outline.astype(np.int32)], int(rng.integers(1, len(CLASSES))))
    cells = tiles.reshape(-1, 1, TILE_PX // CELL_PX, CELL_PX, TILE_PX // CELL_PX, CELL_PX)
    shares = np.hstack([(cells == code).mean(axis=(3, 5), dtype=np.float32) for code in range(len(CLASSES))])

    down = max(rows for rows in range(1, math.isqrt(int(mpx)) + 1) if int(mpx) % rows == 0)
    transform = Affine(0.02, 0, 400_000, 0, -0.02, 3_800_000)
    grid = Grid(int(mpx) // down * TILE_PX, down * TILE_PX, transform, CRS.from_epsg(32611))
    coarse, probability = grid.coarsened(CELL_PX), MapFiles.beside(Path(path)).probability
    with (
        writing_raster(Path(path), grid, nodata=255, tags={"CLASS_NAMES": json.dumps(CLASSES)}) as write,
        writing_raster(probability, coarse, dtype=np.float32, count=len(CLASSES)) as write_shares,
    ):
        for window, small in zip(grid.windows(TILE_PX), coarse.windows(TILE_PX // CELL_PX), strict=True):
            write(tiles[pick := rng.integers(len(tiles))], window)
            write_shares(shares[pick], small)


def make_zones(path, species_map):
    import geopandas as gpd
    import numpy as np
    import shapely

    import forage
    from forage.ecology.placing import extent_of

    grid = forage.open_map(species_map).grid
    extent = extent_of(grid)
    seeds = np.random.default_rng(0).uniform(extent.bounds[:2], extent.bounds[2:], (1000, 2))
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=extent))
    gpd.GeoSeries(shapely.intersection(cells, extent), crs=grid.crs).to_file(path)


def timed(command):
    """A run on one core, and its CPU seconds, which other work on the machine disturbs less."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    timing = measure(command, 1)
    return timing, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def speed_rows(options):
    work, script = options.work, [sys.executable, __file__]
    work.mkdir(parents=True, exist_ok=True)

    def runs(path):
        measure([*script, "make_zones", zones := work / "zones.gpkg", path])
        for command, *arguments in (
            ["patches", "-o", work / "patches.gpkg"],
            ["summarize", "--zones", zones, "-o", work / "summary"],
        ):
            yield command, *timed([*FORAGE, command, path, *arguments, "--overwrite", "--json"])

    def generated(mpx):
        if not (path := work / f"patchy-{mpx}.species.tif").exists():
            measure([*script, "make_map", path, mpx])
        return path

    list(runs(generated(1)))  # so that no timed run compiles
    maps, mpx, mapping = {}, round(options.mpx), None
    if not options.skip_mapping:
        benchmark = Benchmark(options)
        benchmark.map(benchmark.photo)
        mapping = benchmark.one_thread
        maps["the model's"], mpx = json.loads(mapping.stdout)["map"], round(megapixels(mapping))
        yield "map", f"{mpx:,} Mpx, one thread", mapping.seconds, "", 1.0, mapping.peak_mb
    for name, path in ({"generated": generated(mpx)} | maps).items():
        for command, timing, cpu_s in runs(path):
            count = (
                f"{json.loads(timing.stdout)['patches']:,} patches" if command == "patches" else "1,000 zones"
            )
            ratio = timing.seconds / mapping.seconds if mapping else ""
            yield command, f"{name}, {count}", timing.seconds, cpu_s, ratio, timing.peak_mb


def interval_rows(repeats=4000):
    """A species with 0.5% cover, mapped at precision and recall 0.7, sampled with the default 600 points."""
    import numpy as np

    from forage.ecology.allocation import allocate
    from forage.ecology.estimator import StratifiedCounts

    rng, cover = np.random.default_rng(0), 0.005
    for likely_missed, caught in ((0.02, 1), (0.02, 0.9), (0.02, 0.5), (0.02, 0.02), (0, 0)):
        sizes = np.round(1e9 * np.array([1 - cover - likely_missed, likely_missed, cover])).astype(np.int64)
        truly = 1e9 * cover * np.array([0.3 * (1 - caught), 0.3 * caught, 0.7])
        points, drawn = allocate(sizes, None, 0.25), sizes > 0
        intervals = []
        for hits in rng.binomial(points[drawn], truly[drawn] / sizes[drawn], (repeats, drawn.sum())):
            counts = np.column_stack([points[drawn] - hits, hits])
            intervals.append(StratifiedCounts(counts, sizes[drawn], np.array([0, 0, 1])[drawn]).cover(1))
        held = np.mean(
            [(each.low <= cover <= each.high, abs(each.value - cover) <= each.margin) for each in intervals],
            axis=0,
        )
        low, high = 100 * np.median([(each.low, each.high) for each in intervals], axis=0)
        yield (
            f"{caught:.0%}" if likely_missed else "no such stratum",
            str(points.sum()),
            *(100 * held),
            f"{low:.2f} to {high:.2f}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=("speed", "intervals"), default=("speed", "intervals"))
    parser.add_argument("--mpx", type=float, default=1000, help="size of the mosaic and the maps")
    parser.add_argument("--mosaic", type=Path, help="a tiled, georeferenced RGB mosaic of your own")
    parser.add_argument("--model", type=Path, help="default: trained on the hogweed set")
    parser.add_argument(
        "--skip-mapping", action="store_true", help="time the generated map alone, with no ratio"
    )
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "forage-speed")
    options = parser.parse_args()
    if "speed" in options.cases:
        if not (options.skip_mapping or (SHARED / "floor.py").exists() or (options.mosaic and options.model)):
            parser.error("without ../shared, give --mosaic and --model, or --skip-mapping")
        columns = "command", "input", "seconds", "CPU seconds", "against mapping", "peak MB"
        table("On one core", columns, speed_rows(options))
    if "intervals" in options.cases:
        columns = (
            "misses in likely-missed ground",
            "points",
            "low to high holds (%)",
            "± holds (%)",
            "median interval (% cover)",
        )
        table("Intervals", columns, interval_rows())


if __name__ == "__main__":
    # Inputs are made in processes of their own, because children inherit this one's peak memory.
    if sys.argv[1:2] in (["make_map"], ["make_zones"]):
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        main()
