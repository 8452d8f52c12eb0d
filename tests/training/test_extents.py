import numpy as np
import pytest

import forage
from forage.classes import GROUND, UNKNOWN
from forage.dataset.centres import usual_diameters
from forage.dataset.prepare import prepare
from tests.labels.scenes import shape, square
from tests.training.beds import bed, scattered

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def tiles_of(folder, scene, shapes, count=False, **options):
    scene.save(folder / "bed", shapes)
    return prepare(forage.read_labels(folder, **options), 300, count=count).tiles


def whole(tiles, size):
    """The tiles' codes, laid back on their picture."""
    codes = np.full((size, size), UNKNOWN, np.uint8)
    for tile in tiles:
        np.copyto(codes[tile.window.toslices()], tile.codes, where=tile.codes != UNKNOWN)
    return codes


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize(("radius", "spacing"), [(3.5, 40), (12, 66), (45, 200)])
@pytest.mark.parametrize("drawn", ["points", "boxes"])
def test_a_mark_gets_the_extent_of_its_bloom(tmp_path, radius, spacing, drawn):
    scene = bed(scattered({"pink": radius}, spacing=spacing))
    tiles = tiles_of(tmp_path, scene, getattr(scene, drawn)())
    codes, truth = whole(tiles, 400), scene.truth["pink"]
    assert iou(codes == 1, truth) > 0.8
    assert np.mean(codes[truth] == GROUND) < 0.1
    assert np.mean(codes[~truth] == GROUND) > 0.99
    assert usual_diameters(tiles)[1] == pytest.approx(
        2 * np.median([each[3] for each in scene.blooms]), rel=0.1
    )


def test_each_bloom_gets_its_own_size(tmp_path):
    scene = bed(
        [("pink", x, y, 8 + 10 * (number % 2)) for number, (_, x, y, _) in enumerate(scattered({"pink": 1}))]
    )
    (tile,) = tiles_of(tmp_path, scene, scene.points())
    np.testing.assert_allclose(np.sort(tile.diameters_px), np.repeat([16, 36], 18), rtol=0.1)


def test_petals_are_found_round_a_heart_of_another_colour(tmp_path):
    scene = bed(scattered({"pink": 16}), heart=(240, 220, 40))
    assert iou(whole(tiles_of(tmp_path, scene, scene.points()), 400) == 1, scene.truth["pink"]) > 0.85


def test_touching_blooms_of_two_species_keep_their_own_pixels(tmp_path):
    pinks = scattered({"pink": 14}, spacing=100)
    scene = bed(pinks + [("yellow", x + 17, y, 6) for _, x, y, _ in pinks])
    codes = whole(tiles_of(tmp_path, scene, scene.points()), 400)
    assert iou(codes == 1, scene.truth["pink"]) > 0.85
    assert iou(codes == 2, scene.truth["yellow"]) > 0.75


def test_sparse_clicks_teach_their_blooms_and_no_unmarked_one_as_ground(tmp_path):
    scene = bed(scattered({"pink": 12}))
    clicked = bed(scene.blooms[::3])
    tiles = tiles_of(tmp_path, scene, [*clicked.points(), square("ground", 0, 0, 9)])
    codes = whole(tiles, 400)
    assert iou(codes == 1, clicked.truth["pink"]) > 0.85
    assert (codes[scene.truth["pink"] & ~clicked.truth["pink"]] == UNKNOWN).all()
    assert not tiles[0].counted


def test_what_is_ignored_stays_unknown(tmp_path):
    scene = bed(scattered({"pink": 12}))
    _, x, y, _ = scene.blooms[0]
    (tile,) = tiles_of(tmp_path, scene, [*scene.points(), square("__ignore__", int(x) + 4, int(y) - 20, 40)])
    ignored = np.s_[int(y) - 20 : int(y) + 20, int(x) + 4 : int(x) + 44]
    assert (tile.codes[ignored] == UNKNOWN).all()
    assert (tile.centres[ignored] == UNKNOWN).all()


def test_a_bloom_across_two_tiles_is_whole(tmp_path):
    scene = bed([("pink", 760 + 2 * number, 100 + 60 * number, 12) for number in range(9)], 800)
    scene.rgb = np.pad(scene.rgb, [(0, 0), (0, 1300), (0, 0)], "edge")
    tiles = tiles_of(tmp_path, scene, scene.points())
    assert len(tiles) > 1
    assert iou(whole(tiles, 2100)[:800, :800] == 1, scene.truth["pink"]) > 0.9


def test_count_takes_single_outlines_and_leaves_stands(tmp_path, caplog):
    scene = bed(scattered({"pink": 12}, 200), 600, stands=[(250, 250, 300)])
    stand = shape("shrub", [[250, 250], [549, 250], [549, 549], [250, 549]])
    assert not tiles_of(tmp_path, scene, [*scene.outlines(), stand])[0].counted
    (tile,) = tiles_of(tmp_path, scene, [*scene.outlines(), stand], count=True)
    assert tile.counted == {1: pytest.approx(24, rel=0.15)}
    assert "shrub is not counted" in caplog.text
    assert all(tile.centres[int(y), int(x)] > 200 for _, x, y, _ in scene.blooms)
    assert not tile.centres[250:550, 250:550].any()
