"""Counted blooms against points and boxes."""

import codecs
import csv
import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio.enums import Resampling

from forage import compare, read_labels
from forage.figures.error_maps import COLOURS
from forage.metrics import CountScore
from tests.evaluation.maps import chip, counts, footprint, labelled, painted, species_map
from tests.labels.scenes import box, layer, mosaic, photo, point, raster, shape, square
from tests.mapping.rules import add_blooms

CLICKS = [point("poppy", 20, 20), point("poppy", 126, 62), point("poppy", 200, 150), point("poppy", 260, 30)]
# One on its click, one across a block's corner, one too far from its click, and one on nothing.
BLOOMS = [(1, 20.5, 20.5), (1, 133, 69), (1, 216, 150), (1, 60, 170)]
MAPPED = painted((1, 10, 10, 20), (1, 120, 55, 20), (1, 255, 25, 10))


@pytest.fixture
def found(ortho):
    return add_blooms(species_map("ortho.species.tif", MAPPED, ortho), BLOOMS).path


def test_clicks_score_counts_and_no_pixels(cli, ortho, found):
    run = cli("compare", found, labelled("l.json", CLICKS, ortho), "--json")
    document = json.loads(run.out)
    poppy = document["counts"]["Poppy"]
    assert [poppy[key] for key in ("labelled", "counted", "found", "f1", "error")] == [4, 4, 2, 0.5, 0]
    assert document["marks"]["Poppy"]["share_mapped"] == 0.75
    assert (document["mean_f1"], document["mean_iou"], document["flower"]["iou"]) == (0.5, None, None)
    assert not any(document["classes"]["Poppy"].values())
    assert not list(Path("comparison").glob("*Poppy*"))

    rows = list(csv.DictReader(Path("comparison/ortho.blooms.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["outcome"], row["shape"]) for row in rows] == [
        ("found", "1"),
        ("missed", "4"),
        ("found", "2"),
        ("missed", "3"),
        ("false", ""),
        ("false", ""),
    ]
    assert float(rows[-1]["x"]) == pytest.approx(434_001.2)


def test_found_false_and_missed_blooms_have_a_shape_each(ortho, found):
    ortho.unlink()
    result = compare(found, labelled("l.json", CLICKS, ortho))
    png = np.asarray(Image.open("comparison/ortho.blooms.png")).astype(int)
    is_grey = (png == COLOURS[0]).all(axis=2)
    top, left = np.argmax(is_grey.sum(axis=1) > 100), np.argmax(is_grey.sum(axis=0) > 100)

    def is_drawn(column, row):
        """At the centre, at a corner and at the middle of a side."""
        pixels = png[top + row + np.array([0, 10, 0]), left + column + np.array([0, 10, 11])]
        return (pixels != COLOURS[0]).any(axis=1).tolist()

    assert is_drawn(20, 20) == [True, False, False]
    assert is_drawn(60, 170) == [True, True, False]
    assert is_drawn(260, 30) == [False, True, True]
    assert "2 missed and 2 false" in str(result)


def test_a_box_takes_one_bloom_inside_it_and_ignored_places_take_none(ortho, found):
    shapes = [
        box("poppy", 10, 10, 140, 75),
        box("poppy", 190, 140, 215, 160),
        shape("__ignore__", [[60, 170], [70, 170]], "circle"),
    ]
    assert compare(found, labelled("l.json", shapes, ortho), None).counts == {"Poppy": CountScore(2, 3, 1, 1)}


def test_a_stand_keeps_its_pixel_scores_beside_a_counted_species(ortho):
    codes = painted((1, 10, 10, 20), (2, 100, 100, 20), (1, 100, 100, 10))
    found = add_blooms(species_map("m.species.tif", codes, ortho), BLOOMS[:1])
    result = compare(found, labelled("l.json", [CLICKS[0], square("salvia apiana", 100, 100)], ortho), None)
    assert (counts(result.classes["Salvia apiana"]), counts(result.flower)) == ((300, 0, 100),) * 2
    assert (result.mean_iou, result.mean_f1, result.classes["Poppy"].iou) == (0.75, 1, None)


def test_a_picture_without_marks_counts_its_false_blooms_and_errors_dont_cancel(ortho, found):
    other = mosaic(Path("other.tif"), seed=1)
    second = add_blooms(species_map("other.species.tif", MAPPED, other), BLOOMS[:2])
    labelled("labels/a.json", [*CLICKS, point("poppy", 90, 120), point("poppy", 150, 120)], ortho)
    labelled("labels/b.json", [], other, flags={"complete": True})
    result = compare([found, second], "labels", None)
    assert (result.counts["Poppy"].bias, result.count_error, result.mean_iou) == (0, 4 / 6, None)


def test_where_only_some_blooms_are_marked_there_is_recall_and_no_count(ortho, found):
    shapes = [*CLICKS[:1], CLICKS[2], square("ground", 50, 160)]
    result = compare(found, labelled("l.json", shapes, ortho), None)
    marks = result.to_dict()["marks"]["Poppy"]
    assert (result.counts, marks["recall"], marks["false_on_drawn_ground"]) == ({}, 0.5, 1)
    assert "the count isn't tested" in str(result)


def test_an_extent_says_where_every_bloom_is_marked(found):
    points = layer([shapely.Point(20, 20), shapely.Point(90, 20)], species=["poppy"] * 2)
    result = compare(found, points, None, extent=layer([shapely.box(0, 0, 100, 200)]))
    assert result.counts == {"Poppy": CountScore(2, 2, 1, 0)}


def test_a_map_without_counts_is_scored_by_the_marked_pixels(ortho):
    result = compare(species_map("m.tif", MAPPED, ortho), labelled("l.json", CLICKS, ortho), None)
    assert (result.counts, result.mean_iou) == ({}, None)
    assert "Found 3 of 4 marked blooms" in str(result)


def test_outlines_score_a_counted_species_both_ways(ortho, found):
    result = compare(found, labelled("l.json", [square("poppy", 10, 10)], ortho), None)
    assert (result.counts["Poppy"], result.classes["Poppy"].recall) == (CountScore(1, 4, 1, 3), 1)


def test_chips_count_only_their_own_blooms_and_an_overlap_once(ortho, found):
    chip("chips/a.png", ortho, 100, 40, [point("poppy", 30, 25)])
    chip("chips/b.png", ortho, 110, 20, [point("poppy", 20, 45)])
    assert compare(found, "chips", None).counts == {"Poppy": CountScore(1, 1, 1, 0)}


def test_blooms_that_were_trained_on_are_scored_apart(ortho):
    tags = {"FOOTPRINTS": footprint(ortho, (0, 0, 100, 200))}
    found = add_blooms(species_map("m.species.tif", MAPPED, ortho, **tags), BLOOMS)
    result = compare(found, labelled("l.json", CLICKS, ortho), None)
    assert result.counts == {"Poppy": CountScore(3, 2, 1, 1)}
    assert result.to_dict()["trained_on"]["counts"]["Poppy"]["counted"] == 2


def test_two_labellers_agree_by_their_marks_whichever_comes_first(ortho):
    clicks = labelled("a.json", CLICKS, ortho)
    boxes = labelled("b.json", [box("poppy", 15, 15, 70, 70), box("poppy", 0, 150, 20, 170)], ortho)
    for sides in (clicks, boxes), (boxes, clicks):
        result = compare(*sides, None)
        assert (result.mean_f1, result.mean_iou, result.disputed) == (2 / 6, None, [])
        assert "1 are the same" in str(result)
    assert "no disagreement" in str(compare(clicks, boxes, None, unlabelled="ignore"))


def test_a_score_against_corrected_predictions_says_so(ortho, found):
    labels = read_labels(labelled("l.json", CLICKS, ortho))
    drafted = replace(labels, pictures=(replace(labels[0], drafted=True),))
    assert "began as a model's predictions" in str(compare(found, drafted, None))
    assert "predictions" not in str(compare(found, labels, None))


@pytest.mark.parametrize(("name", "tolerance"), [("arnica", 0.02), ("sorghum-clicks", 1e-9)])
def test_it_agrees_with_the_independent_scorer(shared, monkeypatch, tmp_path, name, tolerance):
    monkeypatch.undo()
    split, rng = shared / "data" / name / "val", np.random.default_rng(0)
    classes = (split.parent / "classes.txt").read_text().split()
    for file in split.glob("*.json"):
        document = json.loads(file.read_text())
        size = np.array([document["imageWidth"], document["imageHeight"]])
        places = [np.mean(each["points"], axis=0) + rng.normal(0, 8, 2) for each in document["shapes"]]
        codes = [
            classes.index(each["label"]) if each["label"] in classes else 1 for each in document["shapes"]
        ]
        blooms = [(code, *place.clip(0, size - 1)) for code, place in zip(codes, places, strict=True)]
        blank = np.zeros(size[::-1], np.uint8)
        path = species_map(
            tmp_path / f"{file.stem}.species.tif", blank, split / document["imagePath"], classes
        )
        add_blooms(path, blooms[2:], counted=classes[1:])
    expected = runpy.run_path(shared / "score_points.py")["score_maps"](split, tmp_path)
    result = compare(tmp_path, split, None)
    assert 0.3 < expected["f1"] < 0.95
    # Circles to ignore are whole pixels here, and many of these blooms lie on their rims.
    assert [result.mean_f1, result.count_error] == pytest.approx(list(expected.values()), rel=tolerance)


@pytest.mark.parametrize("make", [mosaic, photo])
def test_the_sheet_of_blooms_is_in_order_and_safe_in_a_spreadsheet(make):
    picture, name = make(Path("a,b.tif")), '=mák, "red"'
    tags = {"FOOTPRINTS": footprint(picture, (0, 0, 100, 200))}
    places = np.random.default_rng(0).random((60, 2)) * (300, 200)
    found = add_blooms(
        species_map("m.species.tif", MAPPED, picture, ("ground", name), **tags), np.c_[np.ones(60), places]
    )
    compare(found, labelled("+l.json", [point(name, *each) for each in places[:5].tolist()], picture))

    (path,) = Path("comparison").glob("*.blooms.csv")
    assert path.read_bytes().startswith(codecs.BOM_UTF8)
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    expected = sorted(enumerate(places.tolist(), 1), key=lambda each: each[1][::-1])
    for row, (number, place) in zip(rows, expected, strict=True):
        drawn = ("found", "'+l.json", str(number)) if number <= 5 else ("false", "", "")
        assert (row["species"], row["outcome"], row["file"], row["shape"]) == (f"'{name}", *drawn)
        assert [float(row["column"]), float(row["row"])] == pytest.approx(place, abs=0.06)
        assert (bool(row["y"]), row["trained_on"]) == (make is mosaic, str(place[0] < 100))


def test_a_long_box_reaches_a_bloom_far_from_its_own_block(ortho):
    found = add_blooms(species_map("m.species.tif", MAPPED, ortho), [(1, 290, 190), (1, 2, 2)])
    result = compare(found, labelled("l.json", [box("poppy", 5, 5, 295, 195)], ortho), None)
    assert result.counts == {"Poppy": CountScore(1, 2, 1, 1)}


def test_a_mosaic_looks_the_same_from_its_overviews(monkeypatch):
    monkeypatch.setattr("forage.evaluation.overlays.PREVIEW_PX", 100)
    ramps = (50 + np.indices((200, 300)) // 2).astype(np.uint8)
    ortho, shown = raster(Path("ramps.tif"), np.dstack([*ramps, ramps[0]])), []
    for factors in ([], [2]):
        with rasterio.open(ortho, "r+") as dataset:
            dataset.build_overviews(factors, Resampling.average)
        found = add_blooms(species_map("m.species.tif", MAPPED, ortho), BLOOMS)
        compare(found, labelled("l.json", CLICKS, ortho), overwrite=True)
        shown.append(np.asarray(Image.open("comparison/m.blooms.png"), int))
    assert 0 < np.abs(shown[0] - shown[1]).max() <= 2
