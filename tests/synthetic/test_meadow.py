import numpy as np
import pytest

from forage import read_labels
from forage.raster.reader import open_picture
from forage.synthetic.demo import write_meadow


def test_the_labels_outline_what_was_drawn(other_meadow):
    (labels,) = read_labels(other_meadow.labels)
    truth = other_meadow.scene.truth
    assert labels.complete
    assert (
        labels.classes == other_meadow.scene.classes == ("ground", "clarkia", "goldenrod", "lupine", "yarrow")
    )
    assert np.count_nonzero(labels.rasterise() != truth) < 0.03 * np.count_nonzero(truth)


def test_the_mosaic_is_georeferenced_inside_a_ragged_rim(meadow, other_meadow):
    picture = open_picture(other_meadow.mosaic)
    rgb, valid = picture.read()
    assert picture.grid.gsd_m == pytest.approx(0.015)
    assert 0.8 < valid.mean() < 0.95
    assert np.array_equal(rgb[:, valid], other_meadow.scene.rgb[:, valid])
    assert picture.grid.transform.c - open_picture(meadow.mosaic).grid.transform.c == 200


def test_a_seed_gives_the_same_files(tmp_path):
    first, again = (write_meadow(tmp_path / folder / "m.tif", 3, 300, 200) for folder in "ab")
    assert first.mosaic.read_bytes() == again.mosaic.read_bytes()
    assert first.labels.read_bytes() == again.labels.read_bytes()


def test_poppies_are_marked_with_points_and_change_no_shrub(tmp_path):
    plain, sown = (
        write_meadow(tmp_path / f"{poppies}.tif", 3, 700, 600, poppies=poppies) for poppies in (False, True)
    )
    (labels,) = read_labels(sown.labels)
    red, green, _ = sown.scene.rgb[:, labels.marks.rows.astype(int) - 3, labels.marks.columns.astype(int)]
    assert len(labels.marks.codes) > 5 and np.mean(red > 1.5 * green) > 0.9
    names = np.array(sown.scene.classes)[sown.scene.truth]
    assert (names == np.array(plain.scene.classes)[plain.scene.truth])[names != "poppy"].all()
