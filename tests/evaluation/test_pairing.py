"""Which labels score which map."""

import json
import shutil
from pathlib import Path

import pytest
import rasterio
import shapely
from PIL import Image
from rasterio import Affine

from forage import compare, open_map, read_labels
from forage.errors import LabelError
from forage.synthetic.shrubs import bloom_scene
from tests.evaluation.maps import chip, clipped, counts, labelled, painted, species_map
from tests.labels.scenes import TRANSFORM, labelme, layer, mosaic, photo, raster, square, text_file, texture

POPPY, ITS_MAP = [square("poppy", 10, 10)], painted((1, 10, 10, 20))


def flight(name, seed, left, **tags):
    """A mosaic named as OpenDroneMap names them all, with one poppy, perfectly mapped."""
    picture = mosaic(Path(name, "odm_orthophoto.tif"), seed=seed)
    species_map(f"maps/{name}/odm_orthophoto.species.tif", painted((1, left, 10, 20)), picture, **tags)
    return labelled(f"labels/{name}.json", [square("poppy", left, 10)], picture)


def test_folders_pair_by_picture_whatever_the_names():
    flight("june", 1, left=10), flight("august", 2, left=90)
    result = compare("maps", "labels")
    assert counts(result.flower) == (800, 0, 0)
    assert Path("comparison/june-odm_orthophoto.overlay.Poppy.tif").is_file()
    assert Path("comparison/labels.pictures.csv").read_text().count(",Poppy,") == 2


def test_maps_of_different_models_are_pooled_by_name():
    flight("june", 1, left=10), flight("august", 2, left=90)
    arguments = painted((2, 90, 10, 20)), "august/odm_orthophoto.tif", ["soil", "aster", "poppy"]
    species_map("maps/august/odm_orthophoto.species.tif", *arguments)
    assert counts(compare("maps", "labels", None).classes["poppy"]) == (800, 0, 0)


def test_whatever_has_no_partner_is_named(caplog):
    flight("june", 1, left=10), flight("july", 2, left=50), flight("august", 3, left=90).unlink()
    shutil.rmtree("maps/july")
    result = compare("maps", "labels", None)
    assert counts(result.flower) == (400, 0, 0)
    assert ["july.json" in result.unpaired[0], "august" in result.unpaired[1]] == [True, True]
    assert "july.json" in caplog.text


def test_a_gis_layer_is_not_given_to_one_of_two_namesakes():
    flight("june", 1, left=10)
    shifted = raster(Path("august/odm_orthophoto.tif"), texture(), TRANSFORM @ Affine.translation(7, 0))
    species_map("maps/august/odm_orthophoto.species.tif", ITS_MAP, shifted)
    with pytest.raises(LabelError, match="which mosaic"):
        compare("maps", layer([shapely.box(10, 10, 30, 30)], species=["poppy"]), unlabelled="ground")


def test_two_maps_of_one_picture_are_ambiguous(ortho):
    for model in "ab":
        species_map(f"maps/{model}/ortho.species.tif", ITS_MAP, ortho)
    with pytest.raises(LabelError, match="fits both"):
        compare("maps", labelled("l.json", POPPY, ortho))


def test_junes_labels_dont_score_augusts_map_unasked(cli):
    june, _ = flight("june", 1, left=10), flight("august", 2, left=20)
    run = cli("compare", "maps/august", june)
    assert (run.code, run.out, Path("comparison").exists()) == (1, "", False)
    assert "--other-flight" in run.err
    assert counts(compare("maps/august", june, None, other_flight=True).flower) == (200, 200, 200)


def test_a_mosaic_replaced_since_it_was_mapped_is_another_flight(ortho):
    found = species_map("m.tif", ITS_MAP, ortho)
    with pytest.raises(LabelError, match="as it was then"):
        compare(found, labelled("l.json", POPPY, mosaic(ortho, seed=5)))


def test_labels_of_another_date_are_refused_unasked(ortho):
    found = species_map("m.tif", ITS_MAP, ortho, DATE="2024-08-01")
    plants = layer([shapely.box(10, 10, 30, 30)], species=["poppy"])
    with pytest.raises(LabelError, match=r"2024-06-01, but m\.tif is of 2024-08-01"):
        compare(found, plants, unlabelled="ground", date="2024-06-01")
    assert (
        compare(found, plants, None, unlabelled="ground", date="2024-06-01", other_flight=True).mean_iou == 1
    )


def test_a_picture_of_another_size_or_place_is_refused_even_when_asked(ortho):
    moved = raster(Path("moved.tif"), texture(seed=1), TRANSFORM @ Affine.translation(7, 0))
    labels = labelled("l.json", POPPY, ortho)
    for picture, codes, cause in [
        (moved, ITS_MAP, "lie elsewhere"),
        (mosaic(Path("wide.tif"), width=310), painted(width=310), "310 x 200"),
    ]:
        with pytest.raises(LabelError, match=cause):
            compare(species_map("m.tif", codes, picture), labels, other_flight=True)


def test_a_jpeg_copy_is_the_same_picture_but_one_whose_blooms_have_gone_is_not():
    rgb, truth, classes = bloom_scene(0, 400)
    pixels = rgb.transpose(1, 2, 0).copy()
    found = species_map("m.tif", truth, raster(Path("ortho.tif"), pixels), classes)
    Image.fromarray(pixels).save("copy.jpg", quality=75)
    assert compare(found, truth_on("copy.jpg", truth, classes), None).mean_iou == 1

    pixels[(truth > 0) & (pixels[..., 0] > 150)] = (70, 100, 55)
    Image.fromarray(pixels).save("later.png")
    with pytest.raises(LabelError, match="another picture"):
        compare(found, truth_on("later.png", truth, classes), None)


def truth_on(picture, truth, classes):
    return read_labels(truth, image=picture, class_names=classes)


def test_maps_from_another_program_pair_by_name():
    for name, left in ("a", 10), ("b", 90):
        species_map(f"maps/{name}.species.tif", painted((1, left, 10, 20)))
        labelme(Path(f"labels/{name}.json"), [square("poppy", left, 10)], picture=False)
    assert counts(compare("maps", "labels", None).flower) == (800, 0, 0)


def test_chips_score_their_mosaics_map_and_overlap_counts_once(ortho):
    chip("chips/a.png", ortho, 100, 40, [square("poppy", 60, 10), square("poppy", 0, 60)])
    chip("chips/b.png", ortho, 150, 40, [square("poppy", 10, 10)])
    found = species_map("maps/ortho.species.tif", painted((1, 160, 50, 20), (1, 0, 0, 30)), ortho)
    species_map("maps/other.species.tif", painted(), mosaic(Path("other.tif"), seed=1))
    result = compare("maps", "chips", None)
    assert (result.confusion.pixels, counts(result.flower)) == (15_000, (400, 0, 400))
    assert [(plant.column, plant.row) for plant in result.plants] == [(110, 110), (170, 60)]
    assert not result.sparse_ground

    ortho.rename("moved.tif")
    assert compare(found, "chips", image="moved.tif").files[-2].name == "ortho.blended.Poppy.png"


def test_chips_still_fit_after_pyramids_were_built_into_their_mosaic(ortho):
    chip("chips/a.png", ortho, 0, 0, POPPY)
    with rasterio.open(ortho, "r+") as dataset:
        dataset.build_overviews([2])
    assert compare(species_map("m.tif", ITS_MAP, ortho), "chips", None).mean_iou == 1


def test_a_flight_sheet_stands_in_for_the_inputs(cli):
    flight("june", 1, left=10, DATE="2024-06-01"), flight("august", 2, left=90, DATE="2024-08-01")
    layer([shapely.box(90, 10, 110, 30), shapely.box(0, 100, 10, 110)], species=["poppy", "ground"]).to_file(
        "august.gpkg"
    )
    rows = (
        "june/odm_orthophoto.tif,A,2024-06-01,labels/june.json",
        "august/odm_orthophoto.tif,A,2024-08-01,august.gpkg",
    )
    sheet = text_file(Path("flights.csv"), "mosaic,site,date,labels", *rows)
    document = json.loads(cli("compare", sheet, "--json", "--no-overlays").out)
    assert (document["pixels_scored"], document["mean_iou"]) == (60_500, 1)


def test_python_takes_open_datasets_maps_and_arrays(ortho):
    found = species_map("m.tif", ITS_MAP, ortho)
    with rasterio.open(found) as dataset:
        assert compare(dataset, labelled("l.json", POPPY, ortho), None).mean_iou == 1
    assert compare(open_map(found), ITS_MAP, None).mean_iou == 1


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["ortho.species.tif"], 2, "Give the labels"),
        (["l.json", "ortho.species.tif"], 2, "Give the map first"),
        (["ortho.tif", "l.json"], 1, "not a species map"),
        (["missing.species.tif", "l.json"], 1, "doesn't exist"),
        (["empty", "l.json"], 1, "Run `forage map` first"),
        (["ortho.species.tif", "broken.json"], 1, "broken.json"),
        (["cut.species.tif", "l.json"], 1, "cut.species.tif"),
        (["ortho.species.tif", "l.json", "--image", "other.png"], 1, "another picture"),
        (["ortho.species.tif", "l.json", "-o", "ortho.tif"], 1, "is a file"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(cli, ortho, arguments, code, cause):
    whole = species_map("ortho.species.tif", ITS_MAP, ortho).read_bytes()
    Path("cut.species.tif").write_bytes(whole[: len(whole) // 2])
    Path("broken.json").write_text(labelled("l.json", POPPY, ortho).read_text()[:-9])
    Path("empty").mkdir()
    photo(Path("other.png"), seed=1)
    run = cli("compare", *arguments)
    assert (run.code, run.out, Path("comparison").exists()) == (code, "", False)
    assert cause in run.err.splitlines()[-1]


def test_junes_field_sheet_doesnt_score_augusts_map_unasked(ortho):
    found = species_map("m.tif", ITS_MAP, ortho, DATE="2024-08-01")
    sheet = text_file(Path("marked.csv"), "date,species,x1,y1,x2,y2", "2024-06-01,poppy,10,10,30,30")
    with pytest.raises(LabelError, match="never within 7 days"):
        compare(found, sheet, None)
    assert compare(found, sheet, None, other_flight=True).to_dict()["marks"]["Poppy"]["recall"] == 1


def test_a_map_clipped_in_a_gis_is_not_scored_out_of_place(ortho):
    found = clipped(species_map("m.tif", painted((1, 110, 60, 20)), ortho), left=100, top=50)
    with pytest.raises(LabelError, match="200 x 150"):
        compare(found, labelled("l.json", [square("poppy", 110, 60)], ortho), None)
