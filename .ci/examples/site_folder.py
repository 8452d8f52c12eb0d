"""The files that the manual's examples name, and stand-ins for what a person does between commands."""

import json
import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from PIL import Image
from shapely.affinity import affine_transform

import forage
from forage.labels.annotations import Chip
from forage.synthetic.demo import write_meadow

ROOT = Path(__file__).resolve().parents[2]
CHIP_PX = 256


def prepare() -> None:
    """Fill the current folder. The model learns from `labels`; all other labels are of `ortho.tif`."""
    write_meadow("labels/plot.tif", seed=0, width=1200, height=1000)
    ortho = write_meadow("ortho.tif", seed=1, width=5 * CHIP_PX, height=5 * CHIP_PX)
    Image.fromarray(np.dstack(ortho.scene.rgb)).save("photo.jpg")
    document = json.loads(ortho.labels.read_text())
    for name in ("other_labels", "new_labels", "first_labeller", "second_labeller"):
        Path(name).mkdir()
        Path(name, "ortho.json").write_text(json.dumps(document | {"imagePath": "../ortho.tif"}))

    model = forage.train("labels")
    for name in ("quarry.forage", "site.forage"):
        shutil.copy(model.path, name)
    species_map = forage.map("ortho.tif")
    forage.chips("ortho.tif", count=12, size_px=CHIP_PX)
    label_chips(Path("chips"))
    forage.sample(species_map)
    forage.sample(species_map, "checks", points=60)
    answer_check_points()

    def layer(shapes: list[shapely.Geometry], **columns: list[str]) -> gpd.GeoDataFrame:
        placed = [affine_transform(shape, species_map.grid.transform.to_shapely()) for shape in shapes]
        return gpd.GeoDataFrame(columns, geometry=placed, crs=species_map.grid.crs)

    plants = [shapely.Polygon(shape["points"]) for shape in document["shapes"]]
    names = [shape["label"] for shape in document["shapes"]]
    plot = shapely.box(100, 100, 1100, 1100)
    layer([plot, *plants], species=["ground", *names]).to_file("plants.gpkg")
    layer([plot], plot=["A"], treatment=["mown"]).to_file("plots.gpkg")
    layer([plant.centroid for plant in plants], species=names).to_file("blooms.gpkg")
    (hive,) = layer([plot.centroid]).to_crs(4326).geometry
    Path("hives.csv").write_text(f"hive,latitude,longitude\nOak,{hive.y},{hive.x}\n")
    Path("traits.csv").write_text("species,flowers_per_m2,sugar_mg_per_flower\nlupine,300,0.1\n")
    Path("flights.csv").write_text("mosaic,labels\northo.tif,other_labels\n")
    shutil.copytree(ROOT / "data", "data")


def label_chips(folder: Path) -> None:
    """Save the generated labels of `ortho.tif` beside each chip, as LabelMe would."""
    document = json.loads(Path("ortho.json").read_text())
    for number, png in enumerate(sorted(folder.glob("*.png"))):
        column, row, width, height = Chip.of(png).window.flatten()
        moved = [
            shape | {"points": (np.array(shape["points"]) - (column, row)).tolist()}
            for shape in document["shapes"]
        ]
        frame = shapely.box(0, 0, width, height)
        labels = document | {
            "shapes": [shape for shape in moved if frame.intersects(shapely.Polygon(shape["points"]))],
            "flags": {"complete": True, "checked": True},
            "imagePath": png.name,
            "imageWidth": width,
            "imageHeight": height,
        }
        if folder.name == "all":
            # The manual has the reader deal these out.
            part = folder.with_name("train" if number % 3 else "test")
            part.mkdir(exist_ok=True)
            png = png.rename(part / png.name)
        png.with_suffix(".json").write_text(json.dumps(labels))


def answer_check_points() -> None:
    """From the generated labels."""
    labels = forage.read_labels("ortho.json")
    for sheet in Path().rglob("checks.csv"):
        checks = pd.read_csv(sheet)
        checks["species"] = np.array(labels.classes)[labels[0].rasterise()[checks["row"], checks["column"]]]
        checks.to_csv(sheet, index=False)
