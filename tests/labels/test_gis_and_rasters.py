import json

import numpy as np
import pytest
import rasterio
import shapely
from geopandas import GeoDataFrame
from PIL import Image
from rasterio import Affine
from scipy import ndimage

from forage import compare, read_labels
from forage.errors import LabelError
from forage.raster.writer import write_raster
from tests.labels.scenes import (
    HEIGHT,
    TRANSFORM,
    WIDTH,
    labelme,
    layer,
    names,
    photo,
    raster,
    shape,
    text_file,
    texture,
)

PLANTS = {
    "ground": shapely.box(0, 120, 300, 200),
    "poppy": shapely.Point(200, 60).buffer(35),
    "sage": shapely.Polygon([(20.5, 15.2), (110.3, 30.8), (90.1, 100.4), (30.7, 80.9)]),
}


@pytest.fixture(scope="module")
def truth():
    x, y = np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5)
    return np.select([shapely.contains_xy(each, x, y) for each in PLANTS.values()], [0, 1, 2], 255).astype(
        np.uint8
    )


def saved_as(form, folder, truth):
    kind, _, crs = form.partition(":")
    file = folder / f"labels.{kind}"
    corners = {name: polygon.exterior.coords[:-1] for name, polygon in PLANTS.items()}
    if crs:
        layer(PLANTS.values(), species=list(PLANTS)).to_crs(int(crs)).to_file(file)
    elif kind == "json":
        labelme(file, [shape(*item) for item in corners.items()], picture=False, imagePath="ortho.tif")
    elif kind == "xml":
        points = {
            name: "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in ring) for name, ring in corners.items()
        }
        objects = (
            f"<object><name>{name}</name><polygon>{ring}</polygon></object>" for name, ring in points.items()
        )
        text_file(file, "<annotation><filename>ortho.tif</filename>", *objects, "</annotation>")
    else:
        text_file(folder / "classes.txt", *PLANTS)
        if kind == "png":
            Image.fromarray(truth).save(file)
        else:
            raster(file, truth.repeat(2, 0).repeat(2, 1), TRANSFORM @ Affine.scale(0.5), nodata=255)
    return file


@pytest.mark.parametrize(
    "form",
    [
        "json",
        "xml",
        "gpkg:32611",
        "gpkg:2229",
        "shp:4326",
        "geojson:4326",
        "geojson:3857",
        "fgb:32610",
        "png",
        "tif",
    ],
)
def test_the_same_labels_in_each_format_agree_edge_pixels_aside(tmp_path, image, truth, form):
    (labels,) = read_labels(saved_as(form, tmp_path, truth), image=image)
    inner = ndimage.minimum_filter(truth, 3) == ndimage.maximum_filter(truth, 3)
    assert labels.classes == tuple(PLANTS)
    np.testing.assert_array_equal(labels.rasterise()[inner], truth[inner])
    assert (labels.rasterise() != truth).sum() <= (400 if form in ("json", "xml") else 2)
    assert len(labels.plants) == 2

    mapped = np.roll(truth % 255, 15, axis=1)
    write_raster(
        tmp_path / "ortho.species.tif", mapped, labels.grid, tags={"CLASS_NAMES": json.dumps(list(PLANTS))}
    )
    image.unlink()
    scores = compare(tmp_path / "ortho.species.tif", labels.file, None).classes
    for code, name in enumerate(["poppy", "sage"], 1):
        assert scores[name].recall == pytest.approx((mapped[truth == code] == code).mean(), abs=0.02)


def test_holes_and_crossed_rings(image):
    ring = shapely.box(0, 0, 40, 40) - shapely.box(10, 10, 30, 30)
    ring = shapely.GeometryCollection([shapely.MultiPolygon([ring])])
    bow_tie = shapely.Polygon([(100, 0), (140, 40), (140, 0), (100, 40)])
    (labels,) = read_labels(layer([ring, bow_tie], species=["a", "b"]), image=image, unlabelled="ground")
    assert labels.pixel_counts[1] == 1200 and labels.pixel_counts[2] == pytest.approx(800, abs=40)
    assert names(labels)[20, [20, 103, 137]].tolist() == ["ground", "b", "b"]


def test_polygons_drawn_in_qgis_on_a_plain_photo(tmp_path):
    hanging = GeoDataFrame({"species": ["a"]}, geometry=[shapely.box(10, -50, 30, -20)])
    (labels,) = read_labels(hanging, image=photo(tmp_path / "plot.png"), unlabelled="ground")
    assert labels.plants[0].window.flatten() == (10, 20, 20, 30)


@pytest.mark.parametrize(
    ("columns", "chosen", "expected"),
    [
        ({"id": [1], "Species": ["a"], "name": ["plant 1"]}, None, "a"),
        ({"id": [1], "Pflanze": ["a"], "notes": ["big"]}, None, "a"),
        ({"Class": [3], "Type": ["a"]}, "type", "a"),
        ({"Class": [3.0]}, None, "3"),
    ],
)
def test_the_class_field(image, columns, chosen, expected):
    features = layer([PLANTS["sage"]], **columns)
    assert read_labels(features, image=image, class_field=chosen, unlabelled="ignore").classes[1] == expected


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (layer([PLANTS["sage"]], Class=[1], Type=["a"]), {}, "Class, Type.*--class-field"),
        (layer([PLANTS["sage"]], species=["a"]), {"class_field": "kind"}, "no field 'kind'"),
        (
            layer(PLANTS.values(), species=["a", None, "b"]),
            {},
            "empty in 1 of 3 features, first in feature 2",
        ),
        (layer([shapely.LineString([(0, 0), (9, 9)])], species=["a"]), {}, "is a line"),
        (
            layer([PLANTS["sage"]], species=["a"]).set_crs(32612, allow_override=True),
            {},
            "covers a pixel.*CRS",
        ),
        (
            layer([PLANTS["sage"]], species=["a"]).set_crs(4326, allow_override=True),
            {},
            "impossible in its CRS",
        ),
        (layer([PLANTS["sage"]], species=["a"]), {"image": None}, "one flight only.*--image"),
        (layer([], species=[]), {}, "has no shapes"),
    ],
)
def test_unclear_gis_labels_are_refused(image, features, options, message):
    with pytest.raises(LabelError, match=message):
        read_labels(features, **{"image": image, "unlabelled": "ignore", **options})


def test_map_coordinates_need_a_georeferenced_picture(tmp_path):
    with pytest.raises(LabelError, match="isn't georeferenced"):
        read_labels(layer([PLANTS["sage"]], species=["a"]), image=photo(tmp_path / "plot.png"))


def test_a_class_rasters_names_come_from_its_tag_its_categories_or_the_user(tmp_path, image, truth):
    tagged, categorised, bare = (raster(tmp_path / f"{name}.tif", truth) for name in "tcb")
    with rasterio.open(tagged, "r+") as file:
        file.update_tags(CLASS_NAMES=json.dumps(list(PLANTS)))
    categories = "".join(f"<Category>{name}</Category>" for name in PLANTS)
    text_file(
        tmp_path / "c.tif.aux.xml",
        '<PAMDataset><PAMRasterBand band="1">',
        f"<CategoryNames>{categories}</CategoryNames></PAMRasterBand></PAMDataset>",
    )
    table = text_file(tmp_path / "species.csv", "code,species", "0,ground", "1,poppy", "2,sage")
    with rasterio.open(tagged) as opened:
        for source, options in (
            (opened, {}),
            (categorised, {}),
            (bare, {"species": table}),
            (truth, {"class_names": list(PLANTS)}),
        ):
            np.testing.assert_array_equal(read_labels(source, image=image, **options)[0].rasterise(), truth)
    with pytest.raises(LabelError, match="value 1, and nothing says which class"):
        read_labels(bare, image=image)


def test_an_unnamed_zero_is_blank_not_ground(tmp_path, image, truth):
    table = text_file(tmp_path / "species.csv", "code,species", "1,poppy", "2,sage")
    with pytest.raises(LabelError, match="neither ground nor an extent"):
        read_labels(raster(tmp_path / "burnt.tif", truth % 255), image=image, species=table)


def test_a_class_raster_of_part_of_the_mosaic_leaves_the_rest_unknown(tmp_path, image, truth):
    part = raster(tmp_path / "part.tif", truth[50:150, 100:250], TRANSFORM @ Affine.translation(100, 50))
    expected = np.full_like(truth, 255)
    expected[50:150, 100:250] = truth[50:150, 100:250]
    np.testing.assert_array_equal(
        read_labels(part, image=image, class_names=list(PLANTS))[0].rasterise(), expected
    )


@pytest.mark.parametrize("crs", [None, 'LOCAL_CS["Local Coordinates (m)",UNIT["metre",1]]'])
def test_a_class_raster_is_placed_by_its_transform_without_a_crs_on_earth(tmp_path, truth, crs):
    image = raster(tmp_path / "ortho.tif", texture(), crs=crs)
    moved = raster(tmp_path / "moved.tif", truth, TRANSFORM @ Affine.translation(30, 0), crs=crs)
    (labels,) = read_labels(moved, image=image, class_names=list(PLANTS))
    np.testing.assert_array_equal(labels.rasterise()[:, 30:], truth[:, :-30])


def test_a_folder_of_masks_pairs_with_pictures_by_name(tmp_path, truth):
    for name in ("one", "two"):
        photo(tmp_path / f"{name}.jpg")
        Image.fromarray(truth).save(tmp_path / f"{name}_mask.png")
    text_file(tmp_path / "labels.txt", "__ignore__", "_background_", "poppy", "sage")
    labels = read_labels(tmp_path)
    assert [each.picture.path.name for each in labels] == ["one.jpg", "two.jpg"]
    np.testing.assert_array_equal(labels[1].rasterise(), truth)


def test_a_photo_or_a_mask_of_another_size_is_no_class_raster(tmp_path, image, truth):
    with pytest.raises(LabelError, match="is a picture, not labels"):
        read_labels(image)
    with pytest.raises(LabelError, match="is 300 x 100 pixels"):
        read_labels(truth[:100], image=image, class_names=list(PLANTS))


def test_a_layer_of_a_whole_season_is_not_put_on_one_flight(image):
    plants = layer([shapely.box(0, 0, 20, 20), shapely.box(50, 0, 70, 20)], species=["a", "ground"])
    assert read_labels(plants.assign(Date=["2024-06-01", "2024-06-05"]), image=image)[0].plants
    with pytest.raises(LabelError, match=r"2024-06-01 to 2024-08-01.*'mosaic'"):
        read_labels(plants.assign(Date=["2024-06-01", "2024-08-01"]), image=image)
