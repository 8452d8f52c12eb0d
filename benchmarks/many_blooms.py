"""Write and read a map's blooms by blocks, on Linux: ``python benchmarks/many_blooms.py [MILLIONS]``."""

import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rasterio import CRS, Affine

from forage.geo.grid import Grid
from forage.mapping.bloom_file import read_blooms, writing_blooms
from forage.models.base import Blooms

BLOCK_PX = 2500
GRID = Grid(
    20 * BLOCK_PX, 10 * BLOCK_PX, Affine(0.002, 0, 434_000, 0, -0.002, 3_774_000), CRS.from_epsg(32611)
)
CLASSES = ("ground", "poppy")


def report(what: str, started: float) -> None:
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(f"{what}: {time.process_time() - started:.2f} CPU s, peak {peak_mb:.0f} MB")


def main(millions: float) -> None:
    rng = np.random.default_rng(0)
    blocks = list(GRID.windows(BLOCK_PX))
    count = round(millions * 1e6 / len(blocks))
    with TemporaryDirectory() as folder:
        path = Path(folder, "many.blooms.gpkg")
        report("imports", 0)
        started = time.process_time()
        with writing_blooms(path, GRID, CLASSES) as write:
            for block in blocks:
                blooms = Blooms(
                    np.ones(count, np.uint8),
                    *rng.random((2, count)) * BLOCK_PX,
                    rng.random(count, np.float32),
                )
                write(blooms.shifted(block.col_off, block.row_off))
        report(f"writing {count * len(blocks):,} blooms, {path.stat().st_size / 1e6:.0f} MB", started)
        started = time.process_time()
        report(f"reading the {len(read_blooms(path, GRID, CLASSES, blocks[50])):,} of one block", started)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 5)
