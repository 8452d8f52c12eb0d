import math
import pickle

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from rasterio.crs import CRS
from rasterio.features import rasterize
from rasterio.windows import Window
from scipy import ndimage

from forage import read_labels
from forage.geo.grid import Grid
from forage.labels.plants import MIN_PLANT_PX, find_plants
from tests.labels.scenes import (
    HEIGHT,
    TRANSFORM,
    UTM,
    WIDTH,
    encoded,
    labelme,
    layer,
    read_on_grids,
    shape,
    square,
)

CORNERS = {"polygon": 7, "rectangle": 2, "circle": 2, "line": 2, "linestrip": 4, "point": 1}
GRID = Grid(WIDTH, HEIGHT, TRANSFORM, CRS.from_string(UTM))


def random_shapes(seed, count=12, spread=40):
    """Of every drawn type, many of them past the picture's edge."""
    rng = np.random.default_rng(seed)
    shapes = []
    for kind in rng.choice(list(CORNERS), count):
        # Only ground is painted by a point or a rectangle.
        name = "_background_" if kind in ("point", "rectangle") else rng.choice(["a", "b", "_background_"])
        points = rng.uniform(-20, (WIDTH + 20, HEIGHT + 20)) + rng.uniform(
            -spread, spread, (CORNERS[kind], 2)
        )
        shapes.append(shape(str(name), points.tolist(), str(kind)))
    return [*shapes, square("a", 1, 1, 2), square("b", 5, 1, 2)]


def as_labelme_draws(shapes):
    canvas = Image.new("L", (WIDTH, HEIGHT))
    pen = ImageDraw.Draw(canvas)
    for each in shapes:
        code, kind = ["_background_", "a", "b"].index(each["label"]), each["shape_type"]
        points = [tuple(point) for point in each["points"]]
        (x, y), radius = points[0], 5 if kind == "point" else math.dist(*points[:2])
        if kind in ("circle", "point"):
            pen.ellipse([x - radius, y - radius, x + radius, y + radius], code, code)
        elif kind == "rectangle":
            pen.rectangle([*np.min(points, 0), *np.max(points, 0)], code, code)
        elif kind == "polygon":
            pen.polygon(points, code, code)
        else:
            pen.line(points, code, 10, joint="curve")
    return np.asarray(canvas)


def hidden_plants_raised(shapes):
    """The shapes, with each that lies wholly under a later one of another species moved onto it."""
    masks = [as_labelme_draws([each | {"label": "a"}]) > 0 for each in shapes]
    order = list(range(len(shapes)))
    for index in reversed(range(len(shapes))):
        covers = [
            other
            for other in order
            if other > index
            and shapes[other]["label"] != shapes[index]["label"]
            and masks[index].any()
            and not (masks[index] & ~masks[other]).any()
        ]
        if covers and "_background_" not in (shapes[index]["label"], shapes[covers[-1]]["label"]):
            order.remove(index)
            order.insert(order.index(covers[-1]) + 1, index)
    return [shapes[index] for index in order]


def assembled(labels, size):
    codes = np.full(labels.grid.shape, 255, np.uint8)
    for window in labels.labelled_windows(size):
        codes[window.toslices()] = labels.rasterise(window)
    return codes


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("labels") / "plot.json"


@given(st.integers(0, 10**6), st.integers(17, 150))
def test_shapes_cover_labelmes_pixels_in_any_windows(file, seed, size):
    shapes = random_shapes(seed)
    (labels,) = read_labels(labelme(file, shapes, picture=False))
    np.testing.assert_array_equal(labels.rasterise(), as_labelme_draws(hidden_plants_raised(shapes)))
    np.testing.assert_array_equal(assembled(labels, size), labels.rasterise())


@given(st.integers(0, 10**6), st.integers(17, 150))
def test_gis_polygons_cover_gdals_pixels_in_any_windows(seed, size):
    rng = np.random.default_rng(seed)
    tangles = shapely.polygons(rng.uniform(-30, (WIDTH + 30, HEIGHT + 30), (3, 8, 2)))
    polygons = shapely.make_valid(tangles, method="structure") - shapely.Point(150, 100).buffer(30)
    (labels,) = read_on_grids(layer(polygons, species=list("abc")), {"m": GRID}, unlabelled="ignore")
    expected = rasterize(zip(polygons, (1, 2, 3), strict=True), (HEIGHT, WIDTH), fill=255, dtype=np.uint8)
    np.testing.assert_array_equal(labels.rasterise(), expected)
    np.testing.assert_array_equal(assembled(labels, size), expected)


@given(st.integers(0, 10**6), st.integers(16, 400))
def test_plants_are_the_connected_pieces_whatever_the_blocks(file, seed, block_px):
    (labels,) = read_labels(labelme(file, random_shapes(seed, count=25), picture=False))
    codes, expected = labels.rasterise(), set()
    for code in (1, 2):
        pieces, count = ndimage.label(codes == code, np.ones((3, 3)))
        masks = (pieces == number for number in range(1, count + 1))
        expected |= {(code, int(mask.sum()), mask.tobytes()) for mask in masks if mask.sum() >= MIN_PLANT_PX}
    plants = find_plants(labels._canvas, block_px)
    assert len(plants) == len(expected)
    assert {
        (plant.code, plant.pixels, plant.mask(labels.grid.whole).tobytes()) for plant in plants
    } == expected
    assert labels.pixel_counts.tolist() == np.bincount(codes.ravel()).tolist()


def test_a_plant_is_a_group_or_else_a_piece_and_knows_its_shapes(tmp_path):
    two_blobs = np.zeros((10, 30), np.uint8)
    two_blobs[:, :10] = two_blobs[:, 20:] = 1
    shapes = [
        square("a", 0, 0, group_id=0),
        square("a", 100, 0, group_id=0),
        square("a", 120, 0, group_id=1),
        square("a", 0, 50),
        square("A", 20, 50),
        shape("a", [[0, 100], [29, 109]], "mask", mask=encoded(two_blobs)),
        square("a", 200, 100, side=4),
        square("a", 200, 150),
        square("__ignore__", 200, 150),
    ]
    (labels,) = read_labels(labelme(tmp_path / "plot.json", shapes))
    found = [(plant.shapes, plant.pixels) for plant in labels.plants]
    assert found == [((1, 2), 800), ((3,), 400), ((4, 5), 800), ((6,), 100), ((6,), 100)]
    assert labels.plants[0].window == Window(0, 0, 120, 20)
    assert labels.plants[0].file == str(tmp_path / "plot.json")


def test_a_window_past_the_edge_is_unknown_there(tmp_path):
    (labels,) = read_labels(labelme(tmp_path / "plot.json", [square("a", -10, -10)]))
    codes = labels.rasterise(Window(-5, -5, 20, 20))
    assert (codes[:5] == 255).all() and (codes[5:15, 5:15] == 1).all() and (codes[15:, 5:] == 0).all()
    assert (labels.rasterise(Window(1000, 0, 5, 5)) == 255).all()


def test_a_huge_mosaic_is_touched_only_where_it_is_labelled():
    polygons = [shapely.box(10, 10, 40, 40), shapely.box(399_990, 500, 400_020, 520)]
    grid = Grid(900_000, 900_000, TRANSFORM, CRS.from_string(UTM))
    (labels,) = read_on_grids(layer(polygons, species=["a", "ground"]), {"m": grid})
    assert [window.col_off for window in labels.labelled_windows(1000)] == [0, 399_000, 400_000]
    assert labels.pixel_counts.tolist() == [600, 900]
    assert [plant.pixels for plant in labels.plants] == [900]


def test_shapes_far_along_a_wide_picture_agree_between_windows(tmp_path):
    shapes = [
        each | {"points": np.add(each["points"], (16_250, 0)).tolist()} for each in random_shapes(1, 30)
    ]
    (labels,) = read_labels(
        labelme(tmp_path / "wide.json", shapes, picture=False, imageWidth=17_000), unlabelled="ignore"
    )
    np.testing.assert_array_equal(assembled(labels, 61), labels.rasterise())


def test_labels_survive_pickling(tmp_path):
    (labels,) = read_labels(labelme(tmp_path / "plot.json", random_shapes(0)))
    plants = len(labels.plants)
    copy = pickle.loads(pickle.dumps(labels))
    np.testing.assert_array_equal(copy.rasterise(), labels.rasterise())
    assert len(copy.plants) == plants > 0
