"""Two labellers."""

import json
from pathlib import Path

import pytest
import shapely
from sklearn.metrics import cohen_kappa_score

from forage import compare
from forage.errors import LabelError
from tests.evaluation.maps import chip, counts, labelled, painted
from tests.labels.scenes import layer, mosaic, raster, square, texture

# Eight plants each of 8, 16 and 28 px a side.
PLANTS = [
    square("poppy", 5 + 35 * n, top, side) for top, side in [(5, 8), (50, 16), (100, 28)] for n in range(8)
]


def test_scores_and_causes_worked_out_on_paper(cli, ortho):
    first = labelled(
        "a.json", [square("poppy", 10, 10), square("sage", 100, 50), square("sage", 200, 150, 10)], ortho
    )
    second = labelled("b.json", [square("Poppy", 15, 10), square("poppy", 100, 50)], ortho)
    document = json.loads(cli("compare", first, second, "--json").out)
    poppies = painted((1, 10, 10, 20)), painted((1, 15, 10, 20), (1, 100, 50, 20))
    assert document["classes"]["poppy"]["iou"] == 300 / 900
    assert document["classes"]["poppy"]["kappa"] == pytest.approx(
        cohen_kappa_score(*(p.ravel() for p in poppies))
    )
    assert document["differing_pixels"] == {"plants_that_only_one_drew": 100, "outlines": 200, "species": 400}
    assert (document["plants"], document["disputed_plants"]) == (5, 3)
    assert "a.json,3,sage,205,155" in Path("comparison/ortho.disputed.csv").read_text()
    assert Path("comparison/ortho.blended.all-species.png").is_file()


@pytest.mark.parametrize(
    ("left_out", "verdict", "words"),
    [
        (range(6), True, "mainly small ones"),
        ([0, 1, 8, 9, 16, 17], False, "no clear lean"),
        ([0], False, "no clear lean"),
        ([], None, "agree on every pixel"),
    ],
)
def test_whether_they_differ_mainly_on_small_plants(ortho, left_out, verdict, words):
    all_of_them = labelled("a.json", PLANTS, ortho)
    fewer = labelled("b.json", [plant for n, plant in enumerate(PLANTS) if n not in left_out], ortho)
    for sides in (all_of_them, fewer), (fewer, all_of_them):
        result = compare(*sides, None)
        assert (result.mainly_small_plants, len(result.disputed)) == (verdict, len(left_out))
        assert words in str(result)


def test_only_what_both_looked_at_is_compared(ortho):
    chip("first/a.png", ortho, 100, 0, [square("poppy", 10, 10)])
    plants = layer([shapely.box(110, 10, 130, 20), shapely.box(0, 150, 20, 170)], species=["poppy"] * 2)
    result = compare("first", plants, None, unlabelled="ground")
    assert (result.confusion.pixels, counts(result.flower)) == (10_000, (200, 200, 0))
    assert not result.disputed


def test_a_collar_is_not_ground_to_agree_on():
    pixels = texture()
    pixels[:, 200:] = 0
    picture = raster(Path("collared.tif"), pixels, nodata=0)
    sides = (labelled(f"{name}.json", PLANTS[:3], picture) for name in "ab")
    assert compare(*sides, None).confusion.pixels == 200 * 200


def test_labellers_of_different_flights_are_refused(ortho):
    august = mosaic(Path("august/ortho.tif"), seed=1)
    with pytest.raises(LabelError, match="another picture"):
        compare(labelled("a.json", PLANTS, ortho), labelled("b.json", PLANTS, august))
