from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial import KDTree

from forage.dataset.splits import LabelledSquares
from forage.dataset.tiles import class_pixels
from forage.errors import UsageError
from forage.labels.annotations import Chip
from forage.labels.label_set import LabelSet
from tests.training.plots import ground_of, labels_of, plot

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def on_earth(tiles, where):
    """Metres east and north of some pixels of each tile."""
    found = []
    for tile in tiles:
        rows, columns = np.nonzero(where(tile)[::5, ::5])
        found.append(np.transpose(tile.labels.grid.transform @ tile.to_picture(5 * columns, 5 * rows)))
    return np.concatenate(found)


def assert_apart(split):
    assert len(split.folds) > 1
    for fold in split.folds:
        held_out = KDTree(on_earth(fold.held_out, lambda tile: tile.codes != 255))
        # Windows are 3 m across: labels that far apart share no pixel, and nearer pixels aren't even seen.
        assert held_out.query(on_earth(fold.training, lambda tile: tile.codes != 255), p=np.inf)[0].min() >= 3
        assert held_out.query(on_earth(fold.training, lambda tile: tile.valid), p=np.inf)[0].min() >= 1.45


def held_names(split):
    return sorted(sorted({tile.labels.name for tile in fold.held_out}) for fold in split.folds)


def test_one_mosaic_is_split_into_buffered_blocks(tmp_path):
    ground = ground_of([labels_of(tmp_path, "mosaic", *plot(0, 900, 2500), east_m=0)])
    assert ground.split.kind == "block"
    assert_apart(ground.split)
    held_out = [tile for fold in ground.split.folds for tile in fold.held_out]
    assert class_pixels(held_out, 3).sum() == class_pixels(ground.tiles, 3).sum() == 900 * 2500


@pytest.mark.parametrize("group", [None, "picture", "flight"])
def test_a_place_is_on_one_side_on_every_date_and_at_any_resolution(tmp_path, group):
    flights = [
        labels_of(tmp_path, "may", *plot(0, 400, 1800), east_m=0, date="2024-05-01"),
        labels_of(tmp_path, "june", *plot(1, 400, 1800), east_m=0.5, date="2024-06-01"),
        labels_of(tmp_path, "july", *plot(2, 800, 2000), east_m=4, gsd_m=0.005, date="2024-07-01"),
    ]
    ground = ground_of(flights, group)
    assert ground.gsd_m == pytest.approx(0.01)
    assert_apart(ground.split)


def test_neighbouring_pictures_are_buffered_too(tmp_path):
    strips = [
        labels_of(tmp_path, name, *plot(at, 400, 700), east_m=7.3 * at) for at, name in enumerate("abc")
    ]
    assert_apart(ground_of(strips).split)


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    folder, names = (
        tmp_path_factory.mktemp("frames"),
        [f"{video}_{frame}" for video in "abc" for frame in (1, 2)],
    )
    return [labels_of(folder, name, *plot(seed, 200, 200)) for seed, name in enumerate(names)]


def test_frames_of_one_video_stay_together(frames):
    split = ground_of(frames).split
    assert (split.kind, held_names(split)) == ("series", [["a_1", "a_2"], ["b_1", "b_2"], ["c_1", "c_2"]])


def test_chips_are_split_into_blocks_as_their_mosaic_is(tmp_path):
    rgb, codes = plot(0, 400, 1600)
    (mosaic,) = labels_of(tmp_path, "mosaic", rgb, codes, east_m=0)
    chips = []
    for window in mosaic.require_picture().grid.windows(200):
        rows, columns = window.toslices()
        name, part = f"mosaic_x{window.col_off}_y{window.row_off}", codes[rows, columns]
        (labels,) = found = labels_of(tmp_path, name, rgb[:, rows, columns], part)
        chip = Chip.cut_from(mosaic.require_picture(), window, None, None)
        chips.append(LabelSet((replace(labels, chip=chip),), found.classes, found.colours))
    assert ground_of(chips).split.kind == "block"


def test_the_users_group_wins(frames):
    assert held_names(ground_of(frames, r"_(\d)").split) == [["a_1", "b_1", "c_1"], ["a_2", "b_2", "c_2"]]


@pytest.mark.parametrize("group", ["video", "(", "site"])
def test_a_group_that_fits_no_picture_is_refused(frames, group):
    with pytest.raises(UsageError, match="--group"):
        ground_of(frames, group)


def test_a_copy_of_a_picture_is_the_same_place(tmp_path):
    pictures = [
        labels_of(tmp_path, name, *plot(seed, 200, 200))
        for name, seed in zip("abcd", (0, 1, 2, 0), strict=True)
    ]
    assert held_names(ground_of(pictures).split) == [["a", "d"], ["b"], ["c"]]


def test_a_split_that_would_hold_out_no_ground_is_not_used(tmp_path):
    pictures = []
    for seed, name in enumerate("abc"):
        rgb, codes = plot(seed, 300, 1600)
        pictures.append(
            labels_of(
                tmp_path,
                name,
                rgb,
                np.where((codes == 0) & (seed > 0), 255, codes).astype(np.uint8),
                unlabelled="ignore",
            )
        )
    split = ground_of(pictures).split
    assert class_pixels([tile for fold in split.folds for tile in fold.held_out], 3).sum(axis=0).all()
    assert all(class_pixels(fold.training, 3).sum(axis=0).all() for fold in split.folds)


def test_past_the_budget_rare_species_are_kept_and_weights_restore_the_areas(tmp_path, monkeypatch):
    monkeypatch.setattr("forage.dataset.tiles.MAX_PX", 8_000_000)
    rgb, codes = plot(0, 2300, 6100, species=1)
    codes[1000:1040, 3000:3040] = 2
    tiles = ground_of([labels_of(tmp_path, "large", rgb, codes, east_m=0)]).tiles
    assert sum(tile.valid.size for tile in tiles) < 9_500_000
    areas = [tile.weight for tile in tiles] @ class_pixels(tiles, 3)
    np.testing.assert_allclose(areas, np.bincount(codes.ravel()), rtol=0.2)


def test_photos_within_their_gps_error_of_held_out_ones_dont_train(tmp_path):
    """Each is 4 m wide, and the first two are 4 m apart: beyond a window, but not beyond GPS."""

    def trained_with_first_held_out(**placing):
        tiles = []
        for seed, east_m in enumerate((0, 8, 40)):
            (tile,) = ground_of([labels_of(tmp_path, f"p{seed}", *plot(seed, 400, 400), east_m=east_m)]).tiles
            picture = tile.labels.picture
            picture = replace(picture, source=SimpleNamespace(grid=replace(picture.grid, **placing)))
            tiles.append(replace(tile, labels=replace(tile.labels, picture=picture)))
        squares = LabelledSquares(tiles, 3)
        return [tile.labels.name for tile in squares.divide(squares.tile_of == 0, 300)[0]]

    assert trained_with_first_held_out() == ["p1", "p2"]
    assert trained_with_first_held_out(camera_height_m=10) == ["p2"]


def test_blocks_can_be_asked_for_though_a_sheet_gives_groups(tmp_path):
    (labels,) = mosaic = labels_of(tmp_path, "mosaic", *plot(0, 400, 2500), east_m=0)
    grouped = LabelSet((replace(labels, group="north"),), mosaic.classes, mosaic.colours)
    assert ground_of([grouped], "block").split.kind == "block"
