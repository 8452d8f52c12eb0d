"""Inputs for timings.py. Each is made once, in the current folder, and named after its arguments.

Pixels are real. Polygons, patches and all species but the trained ones are generated, and mean nothing.
"""

import json
import shutil
import sys
from dataclasses import replace
from functools import wraps
from pathlib import Path

import cv2
import geopandas as gpd
import mosaics
import numpy as np
import pandas as pd
import shapely
from measuring import SHARED
from PIL import ExifTags, Image
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

import forage
from forage.geo.crs import extent_of, transformed
from forage.geo.grid import Grid
from forage.mapping.bloom_file import writing_blooms
from forage.models.base import Blooms
from forage.models.model import Model
from forage.models.window.mlp import MLP
from forage.raster.reader import open_picture
from forage.raster.writer import write_raster, writing_raster

SOY, HOGWEED = SHARED / "data/soy", SHARED / "data/hogweed"
TILE_PX, SPACING_PX, CELL_PX = 1000, 100, 20


def kept(suffix=""):
    """Turn `make(path, *arguments)` into a function of the arguments that gives the path."""

    def decorate(make):
        @wraps(make)
        def path_of(*arguments):
            path = Path("-".join(map(str, [make.__name__, *arguments])) + suffix).absolute()
            if not path.exists():
                print(f"making {path}", file=sys.stderr)
                unfinished = path.with_name(f"unfinished-{path.name}")
                shutil.rmtree(unfinished, ignore_errors=True)
                if not suffix:
                    unfinished.mkdir()
                make(unfinished, *arguments)
                unfinished.rename(path)
            return path

        return path_of

    return decorate


def grid_of(width, height):
    return Grid(width, height, Affine(0.02, 0, 400_000, 0, -0.02, 3_800_000), CRS.from_epsg(32611))


def names_of(species):
    return [f"Species {chr(ord('A') + index) * 3}" for index in range(species)]


@kept(".forage")
def trained(path, name):
    forage.train(SHARED / "data" / name / "train", path, overwrite=True)


@kept(".forage")
def model(path, species, name="soy"):
    """A trained model whose species are copied, with a little noise, to make any number of them."""
    predictor, rng = forage.load_model(trained(name)).predictor, np.random.default_rng(0)
    stages, refinement = predictor.stages, predictor.refinement
    copied = np.arange(species) % stages.species_count

    def with_outputs(network, rows, shift=0.0):
        weights = network.weights[-1][rows] * rng.normal(1, 0.1, (len(rows), 1)).astype(np.float32)
        biases = (network.biases[-1][rows] + shift).astype(np.float32)
        return MLP((*network.weights[:-1], weights), (*network.biases[:-1], biases))

    shares = np.log(np.r_[1, np.full(species, min(stages.species_count / species, 1))])
    changes = {
        "species": replace(stages.species, network=with_outputs(stages.species.network, copied)),
        "spots": with_outputs(stages.spots, np.r_[0, 1 + copied], shares),
    }
    if centres := stages.centres:
        first, *rest = centres.network.weights
        shared = first.shape[1] - stages.species_count
        network = MLP((first.take(np.r_[:shared, shared + copied], axis=1), *rest), centres.network.biases)
        lists = {
            key: tuple(np.take(getattr(centres.counter, key), copied).tolist())
            for key in ("diameters_px", "thresholds")
        }
        counter = replace(centres.counter, codes=tuple(range(1, 1 + species)), **lists)
        changes["centres"] = replace(centres, network=network, counter=counter)
    zeros = (0.0,) * species
    predictor = replace(
        predictor,
        stages=replace(stages, **changes),
        refinement=replace(refinement, species_biases=zeros, species_offsets=zeros, thresholds=zeros),
    )
    Model(("ground", *names_of(species)), predictor).save(path, overwrite=True)


@kept(".tif")
def mosaic(path, width, height, name="soy"):
    mosaics.tile_frames(path, grid_of(width, height), SHARED / "data" / name / "val", zlevel=1)


@kept()
def drone_photos(folder, count):
    """Parts of portulaca's beds, with a real drone's tags, scattered over 500 m."""
    rng, beds = (
        np.random.default_rng(0),
        list(map(Image.open, sorted(SHARED.glob("data/portulaca/val/*.jpg")))),
    )
    original = Image.open(SHARED / "data/drone/DJI_0018.JPG")
    exif, size = original.getexif(), (960, 540)
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {ExifTags.Base.ExifImageWidth: size[0], ExifTags.Base.ExifImageHeight: size[1]}
    )
    xmp = original.info["xmp"].replace(b"+39.80", b"+03.00")
    for number in range(count):
        north, west = rng.uniform(0, (16, 24)).round(3).tolist()
        exif.get_ifd(ExifTags.IFD.GPSInfo).update({2: (46, 50, north), 4: (91, 59, west)})
        bed = beds[number % len(beds)]
        corner = rng.integers(np.subtract(bed.size, size))
        bed.crop((*corner, *corner + size)).save(folder / f"{number}.jpg", exif=exif, xmp=xmp, quality=90)


@kept()
def maps_of_drone_photos(folder, count):
    forage.map(drone_photos(count), trained("portulaca"), folder)


@kept(".gpkg")
def habitats(path):
    """Three strips of land under the drone's photos."""
    wests = -(91 + 59 / 60) - np.linspace(25, -1, 4) / 3600
    strips = shapely.box(wests[:-1], 46.833, wests[1:], 46.839)
    gpd.GeoDataFrame({"habitat": ["heath", "meadow", "verge"]}, geometry=strips, crs=4326).to_file(path)


@kept(".csv")
def hive_among_habitats(path):
    path.write_text("hive,latitude,longitude\nOak,46.8355,-91.9866\n")


@kept()
def pictures(folder, count):
    """Soy frames of 640 px with their labels, saved at different qualities so that none is a copy."""
    files = sorted((SOY / "val").glob("*.json"))
    for index in range(count):
        copy, file = index // len(files), files[index % len(files)]
        picture = folder / f"{file.stem}-{copy}.jpg"
        Image.open(file.with_suffix(".jpg")).save(picture, quality=95 - copy)
        document = json.loads(file.read_text()) | {"imagePath": picture.name}
        picture.with_suffix(".json").write_text(json.dumps(document))


@kept()
def maps_of_pictures(folder, count):
    forage.map(pictures(count), trained("soy"), folder)


@kept()
def tenfold(folder, species):
    """The hogweed frames ten times over, with their outlines dealt out among some species."""
    rng = np.random.default_rng(0)
    for file in sorted((HOGWEED / "train").glob("*.json")):
        for copy in range(10):
            # Each copy is saved at another quality, so that no two are the same file.
            picture = folder / f"{file.stem}{copy}.jpg"
            Image.open(file.with_suffix(".jpg")).save(picture, quality=85 + copy)
            document = json.loads(file.read_text()) | {"imagePath": picture.name}
            for shape in document["shapes"]:
                if shape["label"] == "hogweed":
                    shape["label"] = rng.choice(names_of(species))
            picture.with_suffix(".json").write_text(json.dumps(document))


def patchy(width, height, species=4):
    """A generated map, with 100 patches a megapixel, that gives the mosaic of its size as its photo."""
    return patchy_map(width, height, species) / "patchy.species.tif"


@kept()
def patchy_map(folder, width, height, species):
    photo = open_picture(mosaic(width, height))
    tags = {"SOURCE": str(photo.path), "SOURCE_FINGERPRINT": photo.fingerprint}
    _write_patchy(folder / "patchy", photo.grid, species, tags)


def blooming(width, height, count):
    """A generated map, with `count` blooms of four species."""
    return blooming_map(width, height, count) / "patchy.species.tif"


@kept()
def blooming_map(folder, width, height, count):
    photo, rng = open_picture(mosaic(width, height)), np.random.default_rng(0)
    tags = {"SOURCE": str(photo.path), "SOURCE_FINGERPRINT": photo.fingerprint}
    _write_patchy(folder / "patchy", photo.grid, 4, tags | {"COUNTED": json.dumps(names_of(4))})
    blocks = list(photo.grid.windows(2500))
    each = count // len(blocks)
    with writing_blooms(folder / "patchy.blooms.gpkg", photo.grid, ["ground", *names_of(4)]) as write:
        for block in blocks:
            codes, places = rng.integers(1, 5, each, np.uint8), 2500 * rng.random((2, each))
            write(Blooms(codes, *places, rng.random(each, np.float32)).shifted(block.col_off, block.row_off))


@kept(".gpkg")
def clicks(path, width, height, count):
    """Labels: points, anywhere."""
    grid, rng = grid_of(width, height), np.random.default_rng(0)
    points = transformed(shapely.points(rng.uniform(0, (width, height), (count, 2))), grid.transform)
    gpd.GeoDataFrame({"species": rng.choice(names_of(4), count)}, geometry=points, crs=grid.crs).to_file(path)


@kept()
def season(folder, dates):
    """Generated maps of 10 Mpx of one site, each with a ragged border of its own."""
    for seed, date in enumerate(pd.date_range("2026-03-01", periods=dates, freq="3D").strftime("%F")):
        _write_patchy(folder / date, grid_of(5000, 2000), 4, {"SITE": "meadow", "DATE": date}, seed + 1)


@kept()
def sites(folder, count):
    """Generated maps of 1 Mpx and of one date, in a row with gaps between them."""
    for index in range(count):
        grid = grid_of(1, 1).cropped(Window(1100 * index, 0, 1000, 1000))
        _write_patchy(folder / f"site{index}", grid, 4, {"SITE": f"site {index}", "DATE": "2026-05-01"})


@kept(".gpkg")
def outlines(path, width, height, count, species):
    """Labels: polygons of 24 corners, anywhere."""
    grid, rng = grid_of(width, height), np.random.default_rng(0)
    rings = _ragged_rings(rng.uniform(0, (width, height), (count, 2)), 24, rng)
    polygons = transformed(shapely.polygons(rings), grid.transform)
    names = {"species": rng.choice(names_of(species), count)}
    gpd.GeoDataFrame(names, geometry=polygons, crs=grid.crs).to_file(path)


@kept()
def labelled_chips(folder, width, height):
    """Five chips, each with an outline of each of four species."""
    forage.chips(mosaic(width, height), output=folder, count=5)
    rng = np.random.default_rng(0)
    for chip in sorted(folder.glob("*.png")):
        rings = _ragged_rings(rng.uniform(100, 900, (4, 2)), 24, rng).tolist()
        shapes = [{"label": name, "points": ring} for name, ring in zip(names_of(4), rings, strict=True)]
        chip.with_suffix(".json").write_text(json.dumps({"imagePath": chip.name, "shapes": shapes}))


@kept(".gpkg")
def zones(path, width, height, count):
    """Plots that cover the map."""
    extent = extent_of(grid := grid_of(width, height))
    seeds = np.random.default_rng(0).uniform(extent.bounds[:2], extent.bounds[2:], (count, 2))
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=extent))
    gpd.GeoSeries(shapely.intersection(cells, extent), crs=grid.crs).to_file(path)


@kept(".gpkg")
def hives(path, count):
    """Within 300 m of the maps' corner."""
    grid = grid_of(1, 1)
    places = np.random.default_rng(0).uniform(-300, 300, (count, 2)) + grid.transform @ (0, 0)
    gpd.GeoSeries(shapely.points(places), crs=grid.crs).to_file(path)


@kept()
def answered(folder, points):
    """A sample of a map of 20 species, with random answers."""
    sheet = forage.sample(patchy(5000, 2000, 20), folder, points=points).sheet
    answers = np.random.default_rng(0).choice(["ground", *names_of(20)], points)
    pd.read_csv(sheet).assign(species=answers).to_csv(sheet, index=False)


def _ragged_rings(centres, corners, rng):
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    radii = rng.uniform(8, 32, (len(centres), 1, 1)) * rng.uniform(0.8, 1.2, (len(centres), corners, 1))
    return centres[:, None] + radii * np.column_stack([np.cos(angles), np.sin(angles)])


def _write_patchy(stem, grid, species, tags, border_seed=0):
    rng, side = np.random.default_rng(border_seed), TILE_PX // CELL_PX
    tiles = np.zeros((4, TILE_PX, TILE_PX), np.uint8)
    corners = SPACING_PX * np.indices((TILE_PX // SPACING_PX,) * 2).reshape(2, -1).T
    for tile in tiles:
        for ring in _ragged_rings(corners + rng.uniform(40, 60, corners.shape), 40, rng):
            cv2.fillPoly(tile, [ring.astype(np.int32)], int(rng.integers(species)) + 1)
    shares = np.float32(tiles[:, None, ::CELL_PX, ::CELL_PX] == np.arange(species + 1)[:, None, None])
    shares = 0.98 * shares + 0.02 * rng.random(shares.shape, np.float32)  # real ones compress as badly

    picks = rng.integers(len(tiles), size=(grid.height // TILE_PX, grid.width // TILE_PX))
    border_px = 100 + rng.normal(0, 2, (2, grid.width)).cumsum(axis=1)
    tags = {"CLASS_NAMES": json.dumps(["ground", *names_of(species)]), **tags}
    with writing_raster(Path(f"{stem}.species.tif"), grid, nodata=255, tags=tags) as write:
        for window, pick in zip(grid.windows(TILE_PX), picks.flat, strict=True):
            codes = tiles[pick]
            if border_seed:
                rows, columns = np.ogrid[window.toslices()]
                outside = (rows < border_px[0, columns]) | (rows > grid.height - border_px[1, columns])
                codes = np.where(outside, np.uint8(255), codes)
            write(codes, window)
    cells = shares[picks].transpose(2, 0, 3, 1, 4).reshape(species + 1, len(picks) * side, -1)
    write_raster(Path(f"{stem}.probability.tif"), cells, grid.coarsened(CELL_PX))
