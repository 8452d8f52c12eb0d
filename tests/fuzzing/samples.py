"""A sound file for every reader: each function writes one, and returns it with what uses it."""

import json
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import shapely
from PIL import Image, PngImagePlugin
from rasterio.windows import Window

import forage
from forage.estimation.estimate import read_estimate
from forage.evaluation.leakage import TrainingIndex
from forage.labels.annotations import PNG_KEY, Chip
from forage.models.model import Model
from forage.models.validation import ClassCount, Finding, SpeciesScore, Validation
from forage.raster.identity import Footprint
from forage.raster.reader import open_picture
from forage.tables.schemas import SpeciesTable
from tests.ecology import scenes as ecology
from tests.fuzzing import mutations
from tests.labels import scenes
from tests.labels.scenes import text_file
from tests.models.handmade import handmade_deep_predictor, random_predictor

TRIANGLE = [[10, 10], [60, 10], [10, 60]]
SAMPLES = {}
"""By name, the function that writes a sample, and the mutation that suits it."""


def sample(mutation, *variants):
    def register(write):
        for variant in variants:
            SAMPLES[f"{write.__name__} {variant}"] = partial(write, variant=variant), mutation
        if not variants:
            SAMPLES[write.__name__] = write, mutation
        return write

    return register


def shown(result):
    str(result).encode()
    json.dumps(result.to_dict(), allow_nan=False)
    return result


def use_labels(source, **options):
    for labels in shown(forage.read_labels(source, **options)):
        codes = labels.rasterise(Window(0, 0, 300, 200))
        assert ((codes < len(labels.classes)) | (codes == 255)).all()
        assert len(labels.marks.within(labels.grid.whole)) == len(labels.marks)
        assert all(name.strip() for name in labels.classes)
        assert all(isinstance(text, str | None) for text in (labels.site, labels.date))
        assert labels.grid.gsd_m is None or 0 < labels.grid.gsd_m < np.inf
        assert all(box.mask().shape == (box.window.height, box.window.width) for box in labels.presence)


def on_mosaic(file, **options):
    return file, partial(use_labels, file, image=scenes.mosaic(file.with_name("ortho.tif")), **options)


@sample(mutations.json_document, "with its picture", "alone", "embedded")
def labelme_json(folder, variant):
    shapes = [scenes.shape("a", TRIANGLE, kind, group_id=1) for kind in mutations.KINDS[:6]]
    shapes += [scenes.shape("b", [[70, 70], [79, 79]], "mask", mask=scenes.encoded(np.ones((10, 10), "u1")))]
    more = {"imageData": scenes.encoded(scenes.texture(), "JPEG")} if variant == "embedded" else {}
    file = scenes.labelme(folder / "plot.json", shapes, variant != "alone", flags={"checked": True}, **more)
    return file, partial(use_labels, file)


@sample(mutations.xml_document)
def labelme_xml(folder):
    Image.fromarray(np.tri(200, 300, dtype=np.uint8)).save(folder / "mask.png")
    file = scenes.xml(
        folder / "plot.xml",
        scenes.polygon("a", TRIANGLE, "<id>0</id><deleted>0</deleted><parts><ispartof>1</ispartof></parts>"),
        scenes.polygon("a", [*TRIANGLE, [5, 5]], "<id>1</id><attributes>rotation=45.0</attributes>"),
        "<object><name>b</name><segm><mask>mask.png</mask></segm></object>",
        head="<folder>may</folder><imagesize><nrows>200</nrows><ncols>300</ncols></imagesize>",
    )
    return file, partial(use_labels, file)


@sample(mutations.raw)
def labelme_mask(folder):
    return folder / "mask.png", labelme_xml(folder)[1]


@sample(mutations.json_document, "with its picture", "alone")
def coco(folder, variant):
    if variant != "alone":
        scenes.photo(folder / "plot.png")
    annotations = [
        {"bbox": [30, 20, 30, 20], "segmentation": [], "iscrowd": 0, "score": 0.9},
        {"bbox": [10, 10, 50, 50], "segmentation": [np.ravel(TRIANGLE).tolist()], "category_id": 2},
        {"segmentation": {"size": [200, 300], "counts": [40_000, 50, 19_950]}, "iscrowd": 1},
        {"segmentation": {"size": [200, 300], "counts": "T3b1Z^j1"}},
    ]
    return scenes.coco(folder / "plants.json", {"plot.png": annotations}), partial(use_labels, folder)


@sample(mutations.words, "plot.txt", "data.yaml", "train.txt")
def yolo(folder, variant):
    scenes.photo(folder / "plot.png")
    text_file(
        folder / "plot.txt", "0 0.15 0.15 0.1 0.1", "1 0.1 0.1 0.5 0.1 0.1 0.5", "0 0.5 0.5 0.1 0.1 0.9"
    )
    text_file(folder / "data.yaml", "train: train.txt", "val: images/val", "names:", "  0: a", "  1: b")
    text_file(folder / "train.txt", "data/plot.png")
    return folder / variant, partial(use_labels, folder)


@sample(mutations.xml_document)
def pascal_voc(folder):
    scenes.photo(folder / "plot.png")
    outline = "<polygon><x1>9</x1><y1>9</y1><x2>60</x2><y2>9</y2><x3>9</x3><y3>60</y3></polygon>"
    turned = "<robndbox><cx>99</cx><cy>99</cy><w>40</w><h>20</h><angle>0.5</angle></robndbox>"
    objects = [("a", 30, 20, 60, 40, more) for more in ("<difficult>0</difficult>", outline, turned)]
    return scenes.voc(folder / "plot.xml", *objects), partial(use_labels, folder)


@sample(mutations.xml_document)
def cell_counter(folder):
    scenes.photo(folder / "plot.png")
    file = scenes.cell_counter(folder / "clicks.xml", {"Type 1": [(5, 6), (50, 6)], "b": [(90, 60)]})
    return file, partial(use_labels, folder)


@sample(mutations.words)
def colour_list(folder):
    (folder / "SegmentationClass").mkdir()
    Image.fromarray(np.tri(200, 300, dtype="u1") * 9).convert("RGB").save(
        folder / "SegmentationClass/plot.png"
    )
    return text_file(folder / "labelmap.txt", "background:0,0,0::", "a:9,9,9::"), partial(use_labels, folder)


@sample(mutations.chip)
def chip(folder):
    parent, notes = open_picture(scenes.mosaic(folder / "ortho.tif")), PngImagePlugin.PngInfo()
    place = Chip(parent.path, parent.fingerprint, parent.grid, parent.grid.whole, 255, "Hill", "2024-06-03")
    notes.add_text(PNG_KEY, place.to_text(folder))
    Image.fromarray(scenes.texture()).save(folder / "plot.png", pnginfo=notes)
    file = scenes.labelme(folder / "plot.json", [scenes.square("a", 0, 0)], picture=False)
    return folder / "plot.png", partial(use_labels, file)


@sample(mutations.raw)
def crop(folder):
    return scenes.photo(folder / "sage/1.png", width=30, height=30), partial(use_labels, folder)


def layer(file):
    ring = shapely.box(10, 10, 90, 90) - shapely.box(30, 30, 50, 50)
    shapes = [ring, shapely.box(100, 10, 150, 60), shapely.box(200, 90, 220, 120)]
    features = scenes.layer(shapes, species=["a", "ground", "b"], group_id=[1, 2, 3], date="2024-06-03")
    if file.suffix in (".geojson", ".gpkg"):
        features.loc[2, "geometry"] = features.geometry[2].centroid
    features.to_file(file, driver="KML" if file.suffix == ".kml" else None)
    return on_mosaic(file)


@sample(mutations.json_document)
def geojson(folder):
    return layer(folder / "plants.geojson")


@sample(mutations.database)
def geopackage(folder):
    return layer(folder / "plants.gpkg")


@sample(mutations.raw, ".shp", ".shx", ".dbf", ".prj", ".cpg")
def shapefile(folder, variant):
    file, use = layer(folder / "plants.shp")
    return file.with_suffix(variant), use


@sample(mutations.raw)
def flatgeobuf(folder):
    return layer(folder / "plants.fgb")


@sample(mutations.xml_document)
def kml(folder):
    return layer(folder / "plants.kml")


@sample(mutations.xml_document)
def gpx(folder):
    point = scenes.layer([shapely.Point(50, 50)]).to_crs(4326).geometry[0]
    waypoint = f'<wpt lat="{point.y}" lon="{point.x}"><name>a</name><time>2024-06-03T10:00:00Z</time></wpt>'
    return on_mosaic(
        text_file(folder / "plants.gpx", f'<gpx version="1.1">{waypoint}</gpx>'), unlabelled="ignore"
    )


@sample(mutations.raw)
def class_raster(folder):
    text_file(folder / "classes.txt", "ground", "a")
    return on_mosaic(scenes.raster(folder / "mask.tif", np.tri(200, 300, dtype="u1"), compress="deflate"))


@sample(mutations.lines)
def class_list(folder):
    return folder / "classes.txt", class_raster(folder)[1]


MARKED = ["mosaic,species,corner 1,corner 2,x,y", 'ortho,a,"10, 10","60, 50",,', "ortho,b,,,150,90"]


@sample(mutations.table, "on a mosaic", "alone")
def marked_plants(folder, variant):
    file = text_file(folder / "plants.csv", *MARKED)
    return (file, partial(use_labels, file)) if variant == "alone" else on_mosaic(file)


@sample(mutations.table)
def transects(folder):
    header = "transect,date,start easting,start northing,end easting,end northing,epsg,step,side,species"
    rows = ["T,2024-06-03,434001,3773998,434005,3773998,32611,1,left,none", "T,3.6.24,,,,,,2,right,a; b"]
    return on_mosaic(text_file(folder / "lines.csv", header, *rows))


@sample(mutations.archive)
def workbook(folder):
    book = openpyxl.Workbook()
    for row in (["species", "x", "y"], ["a", 50, 50], [None, 150.5, 90]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.active["A1"].hyperlink = "#Sheet!A2"
    book.save(folder / "plants.xlsx")
    return on_mosaic(folder / "plants.xlsx")


@sample(mutations.table)
def flights(folder):
    scenes.mosaic(folder / "ortho.tif")
    text_file(folder / "plants.csv", *MARKED)
    rows = ["mosaic,site,date,labels,model,group", "ortho.tif,Hill,2024-06-03,plants.csv,m.forage,1"]
    file = text_file(folder / "flights.csv", *rows, "b.tif,Hill,25/6/2024,,,")
    return file, partial(use_labels, file)


@sample(mutations.table)
def species(folder):
    rows = ["code,species,aliases,colour", "a,Aster,x; y,#ff0000", "b,Borago,,1 2 3"]
    file = text_file(folder / "species.csv", *rows)
    return file, on_mosaic(text_file(folder / "plants.csv", *MARKED), species=file)[1]


def small_map(folder):
    codes = np.zeros((60, 60))
    codes[10:30, 10:30], codes[40:50, 40:50] = 1, 2
    return ecology.write_map(folder / "a.species.tif", codes, date="2024-06-03")


_PLACE = f"{ecology.EAST + 2},{ecology.NORTH - 2}"
_STUDY_SHEETS = {
    "hives": ["hive,easting,northing,epsg", f"A,{_PLACE},32632", f"B,{_PLACE},"],
    "traits": ["species,flowers per m2,sugar mg per flower", "Salvia,120,0.5", "Acmispon,40,"],
    "counts": [
        "species,flowers,x,y,radius m,date",
        *(f"{name},9,{_PLACE},1,2024-06-03" for name in ecology.CLASSES[1:]),
    ],
}


def summarize(species_map, **options):
    shown(forage.summarize(species_map, None, **options))


@sample(mutations.table, *_STUDY_SHEETS)
def study(folder, variant):
    file = text_file(folder / "sheet.csv", *_STUDY_SHEETS[variant])
    return file, partial(summarize, small_map(folder), **{variant: file})


@sample(mutations.json_document)
def zones(folder):
    ecology.layer([ecology.box(0, 0, 3, 3)], plot=["A"]).to_file(file := folder / "plots.geojson")
    return file, partial(summarize, small_map(folder), zones=file)


@sample(mutations.table)
def check_points(folder):
    file = forage.sample(small_map(folder), folder / "sample", points=40).sheet
    pd.read_csv(file).assign(species="Salvia").to_csv(file, index=False)
    return file, lambda: read_estimate(file, None, SpeciesTable()).table


@sample(mutations.json_document)
def sample_design(folder):
    return folder / "sample" / "design.json", check_points(folder)[1]


def use_model(file, picture):
    model = shown(forage.load_model(file))
    pixels = picture.read(Window(0, 0, 70, 45))
    layers = model.predictor.predict(*pixels)
    assert layers.species.max() < len(model.classes) == len(set(model.classes)) == len(layers.probability)
    assert np.isfinite(layers.probability).all() and np.isfinite(layers.unfamiliarity).all()
    assert model.predictor.halo_px <= 1500
    TrainingIndex(model.footprints).on_picture(picture.grid, picture.fingerprint).mask(Window(0, 0, 70, 45))


@sample(mutations.archive, "windows", "deep")
def model(folder, variant):
    picture = open_picture(scenes.mosaic(folder / "ortho.tif"))
    grid = picture.grid
    scores = tuple(SpeciesScore(name, *[0.5] * 6) for name in "ab")
    saved = Model(
        ("ground", "a", "b"),
        handmade_deep_predictor() if variant == "deep" else random_predictor(),
        gsd_m=0.02,
        validation=Validation("block", 100, scores, 0.5, (0.4, 0.6), 0.9, 0.8, 0.1, ((1, 2, 3),) * 3),
        findings=(Finding("few", "a", "Label more."),),
        labelled=(ClassCount("a", 100, 2, 1),),
        footprints=(Footprint("o", "f", 300, 200, grid.crs.to_wkt(), grid.transform[:6], ((0, 0, 9, 9),)),),
    ).save(folder / "model.forage")
    return saved.path, partial(use_model, saved.path, picture)
