"""A point or a box says that one bloom is there."""

import numpy as np
import pytest
import shapely
from rasterio.windows import Window

from forage import read_labels
from tests.labels.scenes import (
    TRANSFORM,
    box,
    encoded,
    labelme,
    layer,
    marks,
    names,
    point,
    polygon,
    shape,
    square,
    text_file,
    xml,
)

CLICKS = [("poppy", 120, 70), ("sage", 10.25, 199.5), ("poppy", 33.33, 20.07)]


@pytest.fixture
def drawn(tmp_path):
    return lambda *shapes, **more: read_labels(labelme(tmp_path / "plot.json", list(shapes), **more))


def test_the_same_clicks_are_the_same_labels_in_every_format_and_order(tmp_path, image):
    species = [name for name, _, _ in CLICKS]
    points = layer([shapely.Point(x, y) for _, x, y in CLICKS], species=species)
    points.to_crs(4326).to_file(tmp_path / "clicks.fgb")
    on_map = [",".join(map(str, (name, *TRANSFORM @ (x, y)))) for name, x, y in CLICKS]
    for source in (
        labelme(tmp_path / "ortho.json", [point(*click) for click in CLICKS], picture=False),
        xml(tmp_path / "ortho.xml", *(polygon(name, [(x, y)]) for name, x, y in CLICKS)),
        points[::-1],
        tmp_path / "clicks.fgb",
        text_file(tmp_path / "a.csv", "species,column,row", *(",".join(map(str, each)) for each in CLICKS)),
        text_file(tmp_path / "b.csv", "species,easting,northing", *on_map),
    ):
        labels = read_labels(source, image=image, unlabelled="ground")
        assert marks(labels[0]) == [(*CLICKS[index], 0, 0) for index in (2, 0, 1)]
        assert labels.counted == (1, 2) and labels[0].marked == {1, 2}
        assert labels.to_dict()["marks"] == {"poppy": 2, "sage": 1}
        assert labels.to_dict()["classes"]["poppy"] == {"pixels": 0, "plants": 2, "pictures": 1}
        assert not labels[0].rasterise().any() and not labels[0].plants


def test_a_box_is_unknown_over_ground_and_other_species_but_a_box_of_ground_is_ground(drawn):
    shapes = [square("a", 10, 10, 5), square("b", 20, 20, 5), box("a", 10, 10, 40, 40)]
    (labels,) = drawn(*shapes, box("ground", 0, 0, 99, 99), *shapes[:2])
    assert names(labels)[[12, 22, 35, 90, 150], [12, 22, 35, 90, 150]].tolist() == [
        "a",
        "?",
        "?",
        "ground",
        "?",
    ]
    assert labels.pixel_counts.tolist() == [100**2 - 31**2, 25, 0]
    assert not labels.blanks(Window(10, 10, 31, 31)).any()


def test_marks_are_cut_to_the_picture_and_shared_out_between_windows(drawn, caplog):
    (labels,) = drawn(
        box("a", -40, 10, 20, 30), point("a", 300, 200), point("a", 100, 100), point("a", 302, 9)
    )
    assert marks(labels) == [("a", 10, 20, 20, 20), ("a", 100, 100, 0, 0), ("a", 299.999, 199.999, 0, 0)]
    assert sum(len(labels.marks.within(window)) for window in labels.grid.windows(100)) == 3
    assert "1 of 4 shapes cover no pixel" in caplog.text


def test_a_bloom_that_is_marked_twice_counts_once(drawn, caplog):
    (labels,) = drawn(
        *[point("a", 20, 20)] * 2,
        point("a", 21.5, 21),
        point("a", 26, 21),
        point("a", 50, 50),
        point("b", 51, 50),
        box("a", 100, 100, 130, 130),
        box("a", 102, 102, 132, 132),
        point("a", 110, 110),
        box("b", 200, 150, 201, 150),
    )
    assert marks(labels) == [
        ("a", 21.5, 21, 0, 0),
        ("a", 26, 21, 0, 0),
        ("b", 51, 50, 0, 0),
        ("a", 117, 117, 30, 30),
        ("b", 200.5, 150, 0, 0),
    ]
    assert "marked as two species (1; the first is number 5)" in caplog.text


@pytest.mark.parametrize(
    "blooms",
    [
        [point("a", 150, 100), point("a", 250, 150)],
        [point("a", 10 + 20 * index, 10) for index in range(5)],
        [box("a", 20 * index, 0, 20 * index + 15, 15) for index in range(5)],
    ],
    ids=["clicked inside", "among clicks", "among boxes"],
)
def test_a_rectangle_round_a_stand_is_no_bloom_and_was_not_searched(drawn, blooms, caplog):
    (labels,) = drawn(*blooms, box("a", 100, 50, 290, 190))
    assert len(labels.marks) == len(blooms)
    assert names(labels)[60, 110] == "?"
    assert labels.searched(labels.grid.whole)[[5, 60], [5, 110]].tolist() == [True, False]
    assert "hold many blooms" in caplog.text


def test_a_doubtful_click_leaves_its_bloom_out(drawn):
    (labels,) = drawn(point("a", 20, 20), point("__ignore__", 100, 100))
    assert names(labels)[100, [112, 118]].tolist() == ["?", "ground"]
    assert labels.searched(labels.grid.whole)[100, [112, 118]].tolist() == [False, True]


def test_outlines_as_marks_are_each_shape_group_or_component_without_a_mark(drawn):
    two_heads = np.zeros((10, 30), np.uint8)
    two_heads[:, :10] = two_heads[:, 20:] = 1
    (labels,) = drawn(
        square("a", 0, 0),
        square("a", 20, 0),
        square("a", 0, 40, group_id=1),
        square("a", 40, 40, group_id=1),
        shape("a", [[0, 100], [29, 109]], "mask", mask=encoded(two_heads)),
        square("a", 200, 100),
        point("a", 210, 110),
    )
    found = labels.outlines_as_marks
    expected = [[10, 10, 20], [30, 10, 20], [30, 50, 60], [5, 105, 10], [25, 105, 10]]
    assert np.c_[found.columns, found.rows, found.widths].tolist() == expected


def test_a_species_is_counted_if_it_is_mostly_marked_where_every_bloom_was(drawn, image):
    stands = [square("b", 0, 100), square("b", 50, 100), point("b", 250, 150)]
    assert drawn(point("a", 5, 5), point("a", 25, 5), square("a", 50, 50), *stands).counted == (1,)
    assert drawn(point("a", 5, 5), square("ground", 50, 50)).counted == ()
    assert drawn(point("a", 5, 5), flags={"partial": True}).counted == (1,)
    clicks = layer([shapely.Point(50, 50), shapely.Point(250, 50)], species=["a", "b"])
    labels = read_labels(clicks, image=image, extent=layer([shapely.box(0, 0, 100, 100)]))
    assert (labels.counted, labels.marked) == ((1,), {1, 2})
    assert [window.col_off for window in labels[0].labelled_windows(100)] == [0, 200]
