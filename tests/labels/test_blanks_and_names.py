import logging

import pytest
import shapely

from forage import read_labels
from forage.errors import LabelError, UsageError
from tests.labels.scenes import labelme, layer, mosaic, names, square, text_file


def blanks(labels):
    """What the bottom right corner, which no test draws on, is in each picture."""
    return [str(names(each)[-1, -1]) for each in labels]


def test_a_source_that_never_draws_ground_is_complete(tmp_path, caplog):
    caplog.set_level(logging.INFO, "forage")
    labelme(tmp_path / "drawn.json", [square("a", 0, 0), square("_background_", 5, 5, side=5)])
    labelme(tmp_path / "empty.json", [])
    labels = read_labels(tmp_path)
    assert blanks(labels) == ["ground", "ground"]
    assert names(labels[0])[7, 7] == "ground"
    assert "unlabelled pixels are ground" in caplog.text and "unlabelled pixels are ground" in str(labels)


@pytest.mark.parametrize("ground", ["ground", "Non-Flower", "no flower", "NO_FLOWER", "background"])
def test_ground_anywhere_in_a_source_makes_its_blanks_unknown_unless_flagged(tmp_path, ground):
    labelme(tmp_path / "1.json", [square("a", 0, 0)])
    labelme(tmp_path / "2.json", [square(ground, 0, 0)], flags={"complete": False})
    labelme(tmp_path / "3.json", [], flags={"Complete": True})
    labelme(tmp_path / "4.json", [])
    labels = read_labels(tmp_path)
    assert blanks(labels) == ["?", "?", "ground", "?"]
    assert (labels.classes, names(labels[1])[0, 0]) == (("ground", "a"), "ground")


def test_each_source_is_decided_on_its_own_unless_the_user_says(tmp_path):
    sparse = labelme(tmp_path / "sparse.json", [square("a", 0, 0), square("ground", 50, 0)])
    whole = labelme(tmp_path / "whole.json", [square("a", 0, 0), square("__ignore__", 50, 0)])
    assert blanks(read_labels([sparse, whole])) == ["?", "ground"]
    assert blanks(read_labels([sparse, whole], unlabelled="ignore")) == ["?", "?"]
    told = read_labels([sparse, whole], unlabelled="ground")
    assert (blanks(told), names(told[1])[5, 55]) == (["ground", "ground"], "?")
    with pytest.raises(UsageError):
        read_labels(whole, unlabelled="soil")


def test_a_complete_looking_source_that_lacks_a_species_is_asked_about(tmp_path):
    both = labelme(tmp_path / "both.json", [square("sage", 0, 0), square("poppy", 50, 0)])
    hers = labelme(tmp_path / "hers.json", [square("sage", 0, 0)])
    with pytest.raises(LabelError, match=r"hers\.json.*lacks poppy.*--unlabelled"):
        read_labels([both, hers])
    assert blanks(read_labels([both, hers], unlabelled="ground")) == ["ground", "ground"]
    labelme(hers, [square("sage", 0, 0)], flags={"complete": True})
    assert blanks(read_labels([both, hers])) == ["ground", "ground"]


def test_gis_polygons_need_ground_or_an_extent(tmp_path):
    image = mosaic(tmp_path / "ortho.tif")
    plants = layer([shapely.box(10, 10, 30, 30), shapely.box(200, 10, 220, 30)], species=["a", "a"])
    with pytest.raises(LabelError, match="neither ground nor an extent"):
        read_labels(plants, image=image)
    (labels,) = read_labels(plants, image=image, extent=layer([shapely.box(0, 0, 100, 100)]).to_crs(4326))
    assert labels.pixel_counts.tolist() == [100 * 100 - 400, 800]
    with pytest.raises(LabelError, match="lies on none"):
        read_labels(plants, image=image, extent=layer([shapely.box(900, 0, 999, 100)]))


def test_sources_on_one_mosaic_become_one_picture_whatever_their_order(tmp_path):
    image = mosaic(tmp_path / "ortho.tif")
    drawn = labelme(
        tmp_path / "d.json",
        [square("a", 0, 0)],
        picture=False,
        imagePath="ortho.tif",
        flags={"complete": True},
    )
    polygons = layer([shapely.box(50, 0, 70, 20), shapely.box(80, 0, 90, 20)], species=["b", "ground"])
    marked = text_file(tmp_path / "marked.csv", "species,x1,y1,x2,y2", "c,60,30,140,100")
    for sources in ([drawn, polygons, marked], [marked, polygons, drawn]):
        (labels,) = read_labels(sources, image=image)
        seen = names(labels)[[5, 5, 5, 50, 98, 150], [5, 55, 85, 90, 138, 250]]
        assert seen.tolist() == ["a", "b", "ground", "?", "?", "ground"]
        assert labels.marks.codes.tolist() == [3]


def test_names_match_whatever_their_case_and_spacing(tmp_path, caplog):
    typed = [
        "salvia_apiana",
        "Salvia apiana",
        " Salvia  apiana ",
        "SALVIA-APIANA",
        "aster 2",
        "Aster 1",
        "Salvia apiana",
    ]
    labels = read_labels(labelme(tmp_path / "plot.json", [square(name, 0, 0) for name in typed]))
    assert labels.classes == ("ground", "Aster 1", "aster 2", "Salvia apiana")
    assert "nearly the same" not in caplog.text


@pytest.mark.parametrize("slip", ["Pestemon spectabilis", "gruond"])
def test_near_duplicates_are_pointed_out_and_kept_apart(tmp_path, caplog, slip):
    labels = read_labels(
        labelme(tmp_path / "plot.json", [square("Penstemon spectabilis", 0, 0), square(slip, 50, 0)])
    )
    assert slip in labels.classes and len(labels.classes) == 3
    assert "nearly the same" in caplog.text and slip in caplog.text


def test_a_species_table_gives_codes_aliases_and_colours(tmp_path, caplog):
    table = text_file(
        tmp_path / "species.csv",
        "code,species,aliases,colour",
        "PESP,Penstemon spectabilis,Pestemon; showy,#8a2be2",
        "NOFL,0,,",
    )
    shapes = [
        square(name, 30 * index, 0) for index, name in enumerate(["pesp", "Pestemon", "NOFL", "Salvia"])
    ]
    labels = read_labels(labelme(tmp_path / "plot.json", shapes), species=table)
    assert labels.classes == ("ground", "Penstemon spectabilis", "Salvia")
    assert labels.colours[1] == (138, 43, 226)
    assert blanks(labels) == ["?"]
    assert "'Salvia' is not in the species table" in caplog.text
