"""How far `forage summarize` can be trusted.

    python benchmarks/summaries.py habitats [LAYOUTS]
    python benchmarks/summaries.py detection SET MAPS

`habitats` samples generated landscapes with 60 photos, and asks how often a hive's interval holds its true
count. The photos are mapped without error, since the interval is for the choice of places alone.
`detection` takes each picture of a labelled set for a plot. SET holds truth/ and classes.txt.
"""

import json
import logging
import sys
import tempfile
from itertools import product
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from measuring import table
from PIL import Image
from rasterio import Affine
from rasterio.crs import CRS
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

import forage
from forage.geo.grid import Grid
from forage.mapping.bloom_file import writing_blooms
from forage.mapping.map_files import MapFiles
from forage.models.base import Blooms
from forage.raster.writer import write_raster

UTM = CRS.from_epsg(32632)
WEST, NORTH = 500_000, 5_500_000
PHOTO_M, PHOTO_PX, SIDE_PHOTOS = 5, 50, 400
FIELDS, PHOTOS, HIVES, RADIUS_M = 60, 60, 4, 500
HABITATS = {"meadow": 1, "crop": 0.3, "wood": 0.05}
"""Each one's share of the meadow's density."""
# The standard deviations of log density between fields, between patches 100 m wide, and between photos.
PATCHINESS = {"even": (0, 0, 0.3), "patchy": (0.3, 0.3, 0.8), "very patchy": (0.7, 0.5, 1.0)}
DENSITIES_PER_M2 = (2, 0.05)
REPLICATES = 4
KINDS = list(product(PATCHINESS, DENSITIES_PER_M2, range(REPLICATES)))
"""Each is a species of the landscape, so that one summary tries many."""


def landscape(rng):
    """Fields, and for each photo-sized cell its centre, habitat and (species, cells) blooms."""
    rows, columns = np.indices((SIDE_PHOTOS, SIDE_PHOTOS)).reshape(2, -1)
    centres = np.column_stack([WEST + PHOTO_M * (columns + 0.5), NORTH - PHOTO_M * (rows + 0.5)])
    seeds = rng.uniform(centres.min(axis=0), centres.max(axis=0), (FIELDS, 2))
    field = KDTree(seeds).query(centres)[1]
    habitat_of_field = rng.permutation(np.resize(list(HABITATS), FIELDS))
    side_m = PHOTO_M * SIDE_PHOTOS
    extent = shapely.box(WEST, NORTH - side_m, WEST + side_m, NORTH)
    cells = shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=extent, ordered=True)
    fields = gpd.GeoDataFrame(
        {"habitat": habitat_of_field}, geometry=shapely.get_parts(cells) & extent, crs=UTM
    )
    share = np.array([HABITATS[name] for name in habitat_of_field])[field]
    blooms = []
    for patchiness, density, _ in KINDS:
        patches = gaussian_filter(rng.normal(size=(SIDE_PHOTOS, SIDE_PHOTOS)), 50 / PHOTO_M).ravel()
        noise = [rng.normal(size=FIELDS)[field], patches / patches.std(), rng.normal(size=len(field))]
        relative = np.exp(np.dot(PATCHINESS[patchiness], noise))
        blooms.append(rng.poisson(density * PHOTO_M**2 * share * relative / relative.mean()))
    return fields, centres, habitat_of_field[field], np.array(blooms)


def write_photo(path, centre, counts, rng):
    gsd_m = PHOTO_M / PHOTO_PX
    corner = Affine.translation(centre[0] - PHOTO_M / 2, centre[1] + PHOTO_M / 2)
    grid = Grid(PHOTO_PX, PHOTO_PX, corner @ Affine.scale(gsd_m, -gsd_m), UTM)
    classes = ["ground", *(f"species {number}" for number in range(len(KINDS)))]
    tags = {"CLASS_NAMES": json.dumps(classes), "COUNTED": json.dumps(classes[1:]), "DATE": "2024-06-01"}
    write_raster(path, np.zeros((1, *grid.shape), np.uint8), grid, nodata=255, tags=tags)
    codes = np.repeat(np.arange(1, len(classes), dtype=np.uint8), counts)
    columns, rows = rng.uniform(0.1, PHOTO_PX - 0.1, (2, len(codes)))
    with writing_blooms(MapFiles.beside(path).blooms, grid, classes) as write:
        write(Blooms(codes, columns, rows, np.ones(len(codes), np.float32)))


def sampled_hives(rng):
    """A row for each hive and species of one landscape, with a third of the photos in each habitat."""
    fields, centres, habitat, blooms = landscape(rng)
    hives = rng.uniform(centres.min(axis=0) + RADIUS_M, centres.max(axis=0) - RADIUS_M, (HIVES, 2))
    with tempfile.TemporaryDirectory() as folder:
        for name in HABITATS:
            for cell in rng.choice(np.flatnonzero(habitat == name), PHOTOS // len(HABITATS), replace=False):
                write_photo(Path(folder, f"{cell}.species.tif"), centres[cell], blooms[:, cell], rng)
        points = gpd.GeoDataFrame(geometry=shapely.points(hives), crs=UTM)
        found = forage.summarize(folder, None, habitats=fields, hives=points, radius_m=RADIUS_M).hives
    truth = [blooms[:, np.hypot(*(centres - hive).T) < RADIUS_M].sum(axis=1) for hive in hives]
    kinds = pd.DataFrame(KINDS * HIVES, columns=["patchiness", "density", "replicate"])
    return kinds.join(found[["count", "count_low", "count_high"]].div(np.ravel(truth), axis=0))


def habitats(layouts="12"):
    rng = np.random.default_rng(0)
    found = pd.concat([sampled_hives(rng) for _ in range(int(layouts))])
    found["holds"] = (found["count_low"] <= 1) & (found["count_high"] >= 1)
    groups = [*found.groupby(["patchiness", "density"], sort=False), (("all", ""), found)]
    rows = [
        (
            patchiness,
            str(density),
            str(len(rows)),
            f"{100 * rows['holds'].mean():.1f}",
            f"{rows['count'].mean():.2f}",
            f"{rows['count_low'].median():.2f} to {rows['count_high'].median():.2f}",
        )
        for (patchiness, density), rows in groups
    ]
    columns = (
        "bloom",
        "per m² of meadow",
        "intervals",
        "hold (%)",
        "mean / truth",
        "median interval / truth",
    )
    table("Hives from 60 photos", columns, rows)


def detection(labelled, maps):
    names = Path(labelled, "classes.txt").read_text().splitlines()
    found = forage.summarize(maps, None).maps
    truths = {
        name: np.unique(Image.open(Path(labelled, "truth", f"{name}.png"))) for name in set(found["map"])
    }
    places = zip(found["map"], found["species"], strict=True)
    is_present = np.array([names.index(species) in truths[name] for name, species in places])
    area, false_alarms = (
        found.filter(regex=f"^{name}_(m2|px)$").iloc[:, 0] for name in ("area", "false_alarm")
    )
    rules = {
        "mapped at all": area > 0,
        "above the false-alarm level": area > false_alarms,
        "detected": found["detected"],
    }
    rows = [
        (rule, *(f"{passes[chosen].sum()} of {chosen.sum()}" for chosen in (is_present, ~is_present)))
        for rule, passes in rules.items()
    ]
    table(f"Detection in {Path(labelled).name}", ("rule", "present and passed", "absent and passed"), rows)


if __name__ == "__main__":
    logging.disable(logging.INFO)
    {"habitats": habitats, "detection": detection}[sys.argv[1]](*sys.argv[2:])
