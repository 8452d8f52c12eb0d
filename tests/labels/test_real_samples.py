"""Files that other tools and people wrote."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from rasterio import Affine
from rasterio.crs import CRS

from forage import read_labels
from forage.errors import LabelError
from forage.geo.grid import Grid
from forage.geo.vectors import read_vectors
from tests.labels.scenes import names, read_on_grids, texture

GENERATED = "labelme/generated_7.9.1"


def as_painted(labels):
    """With points and boxes as the outlines that labelling tools show."""
    return replace(labels, shapes=tuple(replace(shape, mark=None) for shape in labels.shapes))


def assert_same(labels, expected_png, classes, but_for=0):
    table = np.array([*classes, *["?"] * (256 - len(classes))])
    assert (names(as_painted(labels)) != table[np.asarray(Image.open(expected_png))]).sum() <= but_for


@pytest.mark.parametrize("name", ["all_shapes", "windows_path", "exif6", "exif6_embedded"])
def test_labelmes_own_rasters(shared, name):
    folder = shared / "formats" / GENERATED / "labels"
    (labels,) = read_labels(folder / f"{name}.json")
    assert_same(labels, folder / f"{name}.expected.png", ["ground", "a", "b"])
    assert labels.picture.read().valid.shape == labels.grid.shape


def test_labelmes_published_rasters(shared):
    folder = shared / "formats/labelme"
    (labels,) = read_labels(folder / "v5.7.0_primitives.json")
    classes = ["ground", *sorted(labels.classes[1:])]
    assert_same(labels, shared / "formats" / GENERATED / "v5.7.0_primitives.expected.png", classes)

    (labels,) = read_labels(folder / "v4.0.0_ignore_group_id.json")
    classes = ["ground", *(folder / "labels.txt").read_text().splitlines()[2:]]
    # This one was drawn by a Pillow of years ago, which differs from today's at one corner.
    assert_same(labels, folder / "v4.0.0_ignore_group_id.expected.png", classes, but_for=1)


def test_every_json_keeps_every_shape_where_it_was_drawn(shared):
    files = [*(shared / "formats/labelme").glob("*.json"), *(shared / "formats/x-anylabeling").glob("*.json")]
    assert len(files) == 17
    for file in files:
        document, (labels,) = json.loads(file.read_text()), read_labels(file)
        assert len(labels.shapes) == len(document["shapes"])
        assert (labels.picture is not None) == ("embedded" in file.name or "primitives" in file.name)
        for drawn, shape in zip(document["shapes"], labels.shapes, strict=True):
            window = shape.region.window
            x, y = np.mean(drawn["points"], axis=0)
            assert (
                shape.name == drawn["label"]
                and shape.region.mask(window.intersection(labels.grid.whole)).any()
            )
            assert 0 <= x - window.col_off <= window.width and 0 <= y - window.row_off <= window.height


@pytest.mark.parametrize(
    ("file", "size", "shapes", "probes"),
    [
        (
            "cvat-labelme-xml/generated/default/plot.xml",
            (320, 480),
            4,
            {(50, 50): "a", (125, 180): "b", (275, 60): "b"},
        ),
        ("cvat-labelme-xml/fixture/img1.xml", (77, 102), 7, {(35, 44): "window", (67, 60): "license plate"}),
        ("mit-labelme-xml/img1_first_version.xml", (1920, 2560), 1, {(900, 1100): "window"}),
        (
            "mit-labelme-xml/Annotations/example_folder/img1.xml",
            (1920, 2560),
            2,
            {(1690, 1500): "license plate"},
        ),
    ],
)
def test_xml(shared, file, size, shapes, probes):
    # CVAT's fixture has a two-colour placeholder for its picture.
    (labels,) = read_labels(shared / "formats" / file, image=texture(102, 77) if "fixture" in file else None)
    codes = as_painted(labels).rasterise()
    assert (codes.shape, len(labels.shapes)) == (size, shapes)
    assert {place: labels.classes[codes[place]] for place in probes} == probes


@pytest.mark.parametrize(
    ("file", "field", "crs"),
    [
        ("dzetsaka/train.shp", "Type", None),
        ("multipoly.geojson", "ID", 32614),
        ("square_crop_with_plotname.geojson", "PlotName", 32615),
    ],
)
def test_gis_polygons_keep_their_area(shared, file, field, crs):
    features = read_vectors(shared / "formats/qgis" / file)
    west, south, east, north = features.total_bounds
    step = max(east - west, north - south) / 1500
    grid = Grid(
        1502,
        1502,
        Affine(step, 0, west - step, 0, -step, north + step),
        CRS.from_user_input(crs or features.crs),
    )
    table = pd.DataFrame({"code": features[field].unique(), "species": "a"})
    (labels,) = read_on_grids(
        shared / "formats/qgis" / file, {"m": grid}, class_field=field, species=table, unlabelled="ignore"
    )
    assert labels.pixel_counts.sum() * step**2 == pytest.approx(features.union_all().area, rel=0.01)


def test_gis_files_that_do_not_say_their_class_are_asked_about(shared):
    image = shared / "formats/orthos/plantcv_rgba_unflagged.tif"
    for file, fields in (("dzetsaka/train.shp", "Class, Type"), ("epsg4326points.geojson", "id")):
        with pytest.raises(LabelError, match=f"its fields are: {fields}"):
            read_labels(shared / "formats/qgis" / file, image=image)
    points = read_vectors(shared / "formats/qgis/epsg4326points.geojson").assign(species="a")
    east, north = points.to_crs(32615).total_bounds[[0, 3]]
    grid = Grid(2000, 2000, Affine(0.02, 0, east - 1, 0, -0.02, north + 1), CRS.from_epsg(32615))
    assert len(read_on_grids(points, {"m": grid}, unlabelled="ignore")[0].marks) == 5


def test_the_labs_sheets_load_as_they_are(shared, caplog):
    folder = shared / "data/beelab"
    labels = read_labels(folder / "marked_plants.csv", species=folder / "species_codes.csv")
    assert [len(each.marks) for each in labels] == [13, 5, 1, 11]
    first = labels[0].marks[labels[0].marks.numbers.argsort()]
    assert (first.columns[0], first.widths[0]) == (7058 + 141 / 2, 141)
    assert (
        "'Penstemon spectabilis' are nearly the same" in caplog.text
        and "'Pestemon spectabilis' (in" in caplog.text
    )


def test_soy_equals_its_index_pictures(shared):
    folder = shared / "data/soy"
    for labels in read_labels(folder / "train")[::12]:
        assert_same(
            labels, folder / "truth" / f"{labels.name}.png", (folder / "classes.txt").read_text().split()
        )
