"""What `compare` costs on a huge map with few labels, and on many small pictures. Prints a Markdown table.

The inputs are made once in FOLDER, so that another version of forage can be timed on the same ones.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from rasterio.windows import Window

SHARED = Path(__file__).resolve().parents[2] / "shared"
TILE_PX = 512


def write_map(path, shape, classes, tiles, **profile):
    """Ground, but for the (window, codes) `tiles`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    layout = {"tiled": True, "blockxsize": TILE_PX, "blockysize": TILE_PX, "compress": "deflate"}
    with rasterio.open(path, "w", "GTiff", *shape[::-1], 1, dtype="uint8", **layout, **profile) as dataset:
        dataset.update_tags(CLASS_NAMES=json.dumps(classes))
        for window, codes in tiles:
            dataset.write(codes, 1, window=window)


def sparse(folder, side_px):
    """300 outlines of three species and of ground, scattered over a square map."""
    rng, classes = np.random.default_rng(0), ["ground", "a", "b", "c"]
    corners = TILE_PX * np.unique(rng.integers(side_px // TILE_PX, size=(300, 2)), axis=0)
    codes = np.zeros((TILE_PX, TILE_PX), np.uint8)
    codes[100:200, 100:200] = 1
    tiles = [
        (Window(*at, TILE_PX, TILE_PX), codes * (index % 4)) for index, at in enumerate(corners.tolist())
    ]
    transform = rasterio.Affine(0.02, 0, 434_000, 0, -0.02, 3_774_000)
    write_map(
        folder / "maps/huge.species.tif",
        (side_px,) * 2,
        classes,
        tiles,
        crs="EPSG:32611",
        transform=transform,
    )
    outlines = shapely.buffer(shapely.points(*transform @ (corners + 160).T), 1)
    species = [classes[index % 4] for index in range(len(corners))]
    geopandas.GeoDataFrame({"species": species}, geometry=outlines, crs=32611).to_file(folder / "labels.gpkg")


def small(folder):
    """Each of the peanut set's validation pictures, with its own labels for a map, moved a little."""
    data = SHARED / "data/peanut"
    shutil.copytree(data / "val", folder / "labels")
    for labels in sorted((folder / "labels").glob("*.json")):
        with rasterio.open(data / "truth" / f"{labels.stem}.png") as truth:
            codes = np.roll(truth.read(1), 5, axis=1)
        classes = (data / "classes.txt").read_text().split()
        write_map(folder / f"maps/{labels.stem}.species.tif", codes.shape, classes, [(None, codes)])


def cost(folder, *options):
    """CPU seconds, files and megabytes."""
    output = folder / "comparison"
    shutil.rmtree(output, ignore_errors=True)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [
        "compare",
        folder / "maps",
        next(folder.glob("labels*")),
        "-o",
        output,
        "--threads",
        "1",
        *options,
    ]
    subprocess.run([sys.executable, "-m", "forage", *command], check=True, capture_output=True)
    sizes = [path.stat().st_size for path in output.iterdir()]
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return f"{seconds:.1f}", len(sizes), f"{sum(sizes) / 1e6:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gigapixels", type=float, default=10)
    options = parser.parse_args()
    side_px = round((options.gigapixels * 1e9) ** 0.5)
    cases = {f"sparse-{options.gigapixels:g}": lambda folder: sparse(folder, side_px), "small": small}
    print("| Case | CPU seconds | Files | MB | CPU seconds with --no-overlays |\n|---|---|---|---|---|")
    for name, make in cases.items():
        folder = options.folder.resolve() / name
        if not folder.exists():
            make(folder)
        print(
            "|",
            " | ".join(map(str, [name, *cost(folder), cost(folder, "--no-overlays")[0]])),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    main()
