"""What `compare` counts, and what it says flatters the counts."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from pyproj import Transformer
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window
from sklearn.metrics import confusion_matrix

import forage
from forage import compare
from forage.dataset.tiles import cut_tiles, footprints
from forage.errors import LabelError
from forage.geo.grid import Grid
from forage.mapping.species_map import SpeciesMap
from forage.raster.identity import Footprint
from forage.raster.writer import write_raster
from forage.synthetic.shrubs import bloom_scene
from tests.evaluation.maps import CLASSES, chip, clipped, counts, footprint, labelled, painted, species_map
from tests.labels.scenes import (
    TRANSFORM,
    UTM,
    layer,
    mosaic,
    photo,
    polygon,
    raster,
    square,
    text_file,
    texture,
    xml,
)

SHAPES = [square("poppy", 110, 50, 40), square("salvia_apiana", 200, 120), square("POPPY", 10, 150)]
# Three quarters of the first plant, the second as the wrong species, none of the third, and a false alarm.
MAPPED = painted((1, 120, 50, 40), (1, 200, 120, 20), (2, 20, 20, 10))


@pytest.fixture
def found(ortho):
    return species_map("ortho.species.tif", MAPPED, ortho)


def test_json_has_the_counts_worked_out_on_paper(cli, ortho, found):
    run = cli("compare", found, labelled("l.json", SHAPES, ortho), "--json", "--no-overlays")
    document = json.loads(run.out)
    poppy, flower = document["classes"]["Poppy"], document["flower"]
    assert (run.code, document["pixels_scored"]) == (0, 60_000)
    assert [poppy[key] for key in ("tp", "fp", "fn", "precision", "recall", "f1")] == [
        1200,
        800,
        800,
        0.6,
        0.6,
        0.6,
    ]
    assert poppy["false_alarm_rate"] == 400 / 57_600
    assert [flower[key] for key in ("tp", "fp", "fn")] == [1600, 500, 800]
    assert document["mean_iou"] == (1200 / 2800 + 0) / 2
    assert document["notes"] == []
    assert not document["sparse_ground"]
    assert "unlabelled pixels are ground" in run.err


@pytest.mark.parametrize("threads", [1, 3])
def test_blocks_add_up_to_scikit_learns_count_of_the_whole(ortho, threads):
    truth, mapped = (
        np.random.default_rng(0).choice(np.uint8([0, 1, 2, 255]), (2, 20, 30)).repeat(10, 1).repeat(10, 2)
    )
    result = compare(species_map("m.tif", mapped, ortho), species_map("t.tif", truth), None, threads=threads)
    both = (truth != 255) & (mapped != 255)
    assert result.confusion.counts.tolist() == confusion_matrix(truth[both], mapped[both]).tolist()
    assert result.pixels_no_data == np.count_nonzero((truth != 255) & (mapped == 255))
    assert f"{result.pixels_no_data:,} labelled pixels have no data" in str(result)


def test_the_same_labels_in_each_format_give_the_same_comparison(ortho, found):
    boxes = [shapely.box(110, 50, 150, 90), shapely.box(200, 120, 220, 140), shapely.box(10, 150, 30, 170)]
    polygons = layer(boxes, species=["poppy", "Salvia apiana", "poppy"]).to_crs(4326)
    polygons.to_file("l.gpkg")
    classes = species_map("classes.tif", painted((1, 110, 50, 40), (2, 200, 120, 20), (1, 10, 150, 20)))
    expected = compare(found, labelled("l.json", SHAPES, ortho), None).confusion
    outlines = (polygon(each["label"], each["points"]) for each in SHAPES)
    web_tool = xml(Path("ortho.xml"), *outlines)
    for labels in polygons, "l.gpkg", classes, web_tool:
        assert compare(found, labels, None, unlabelled="ground").confusion == expected


def test_each_plant_has_its_share_and_place(ortho, found):
    result = compare(found, labelled("l.json", SHAPES, ortho), None)
    assert [(plant.share_found, plant.outcome, plant.mostly) for plant in result.plants] == [
        (0.75, "found", "Poppy"),
        (0, "missed", "Poppy"),
        (0, "missed", "ground"),
    ]
    first = result.plants[0]
    assert (first.x, first.y, first.area_m2) == pytest.approx((434_002.61, 3_773_998.59, 0.64), abs=1e-3)
    assert result.to_dict()["plants"]["classes"]["Poppy"]["median_share_found"] == 0.375


def test_a_plant_outside_the_imagery_is_not_missed(ortho):
    found = species_map("m.tif", painted((255, 0, 140, 40)), ortho)
    plants = compare(found, labelled("l.json", SHAPES, ortho), None).to_dict()["plants"]
    assert (plants["labelled"], plants["missed"], plants["not_scored"]) == (2, 2, 1)


def test_labels_wholly_on_no_data_are_refused(ortho):
    with pytest.raises(LabelError, match="labels no pixel for which"):
        compare(species_map("m.tif", painted((255, 0, 0, 300)), ortho), labelled("l.json", SHAPES, ortho))
    assert not Path("comparison").exists()


def test_a_label_that_the_map_lacks_is_reported_and_missed_until_a_table_names_it(ortho, found):
    labels = labelled("l.json", [square("ESCA", 110, 50, 40)], ortho)
    result = compare(found, labels, None)
    assert result.unknown_labels == ("ESCA",)
    assert counts(result.classes["ESCA"]) == (0, 0, 1600)
    assert result.mean_iou == 0
    assert "no class 'ESCA'" in str(result)

    table = text_file(Path("species.csv"), "code,species,aliases", "ESCA,Eschscholzia californica,poppy")
    result = compare(found, labels, None, species=table)
    assert (result.unknown_labels, list(result.classes)) == ((), list(CLASSES[1:]))
    assert result.classes["Poppy"].tp == 1200


def test_sparse_ground_leads_with_recall_and_false_alarms(ortho, found):
    result = compare(found, labelled("l.json", [*SHAPES, square("ground", 0, 0, 50)], ortho), None)
    assert result.sparse_ground
    assert result.ground_labelled_share == 2500 / 57_600
    assert "recall 0.667, false alarms 4.00%" in str(result).splitlines()[1]
    assert "Only 4.3% of the ground" in str(result)


def test_with_no_ground_labelled_precision_is_not_shown(ortho, found):
    text = str(compare(found, labelled("l.json", SHAPES, ortho), None, unlabelled="ignore"))
    assert "Flower recall 0.667, on 2,400 pixels" in text
    assert "precision" not in text


def test_neither_a_collar_nor_the_outside_of_an_extent_makes_ground_sparse(ortho, found):
    collared = MAPPED.copy()
    collared[:, 100:] = 255
    labels = labelled(
        "l.json", [square("ground", 0, 0, 100), square("ground", 0, 100, 100), SHAPES[2]], ortho
    )
    assert not compare(species_map("m.tif", collared, ortho), labels, None).sparse_ground

    plants, extent = (
        layer([shapely.box(110, 50, 150, 90)], species=["poppy"]),
        layer([shapely.box(100, 40, 170, 100)]),
    )
    result = compare(found, plants, None, extent=extent)
    assert (result.sparse_ground, result.confusion.pixels) == (False, 4200)


def test_transect_boxes_with_flowers_check_presence_and_label_no_pixel(ortho):
    rows = ["1,L,none", "2,L,poppy", "3,L,poppy; lupine", "4,L,salvia apiana", "5,L,poppy"]
    header = "transect,start x,start y,end x,end y,step,side,species"
    sheet = text_file(Path("t.csv"), header, *(f"T,25,100,275,100,{row}" for row in rows))
    # Boxes are 50 px square. The third has one stray pixel, and the fifth no imagery.
    codes = painted((1, 30, 60, 5), (1, 80, 60, 10), (1, 130, 60, 1), (1, 180, 60, 10), (255, 225, 50, 50))
    document = compare(species_map("m.tif", codes, ortho), sheet, overlays=False).to_dict()
    assert document["pixels_scored"] == 2500
    assert document["flower"]["false_alarm_rate"] == 0.01
    assert {name: tuple(each.values()) for name, each in document["presence"].items()} == {
        "Poppy": (2, 1, 0.5, 1),
        "Salvia apiana": (1, 0, 0, 0),
        "lupine": (1, 0, 0, 0),
    }
    assert document["unknown_labels"] == ["lupine"]
    assert "T 2 left,Poppy,True,True,0.04" in Path("comparison/m.presence.csv").read_text()


def test_trained_on_ground_is_scored_apart():
    plot = photo(Path("plot.png"))
    found = species_map(
        "m.tif", MAPPED, plot, FOOTPRINTS=footprint(plot, (100, 0, 80, 100), (100, 50, 80, 60))
    )
    result = compare(found, labelled("l.json", SHAPES, plot), None)
    document = result.to_dict()
    assert (document["pixels_scored"], document["trained_on"]["pixels_scored"]) == (51_200, 8800)
    assert (document["classes"]["Poppy"]["tp"], document["trained_on"]["classes"]["Poppy"]["tp"]) == (0, 1200)
    assert (document["plants"]["found"], document["trained_on"]["plants"]["found"]) == (0, 1)
    assert "8,800 pixels were trained on" in str(result)


def test_scores_wholly_on_trained_ground_say_so_first(ortho):
    found = species_map("m.tif", MAPPED, ortho, FOOTPRINTS=footprint(ortho, (0, 0, 300, 200)))
    result = compare(found, labelled("l.json", SHAPES, ortho), None)
    assert result.trained_on_only
    assert "60,000 pixels that the model was trained on" in str(result).splitlines()[1]


@pytest.mark.parametrize("crs", [UTM, "EPSG:3857"])
def test_the_same_ground_on_another_date_is_trained_on(ortho, crs):
    # June's pixels are twice as large on the ground, and start 1 m further east.
    corner = Transformer.from_crs(UTM, crs, always_xy=True).transform(*TRANSFORM @ (50, 0))
    size = 0.04 if crs == UTM else 0.04 / np.cos(np.radians(34.1))
    june = raster(
        Path("june.tif"),
        texture(seed=1),
        Affine(size, 0, corner[0], 0, -size, corner[1]),
        CRS.from_string(crs),
    )
    found = species_map("m.tif", MAPPED, ortho, FOOTPRINTS=footprint(june, (20, 10, 40, 40)))
    result = compare(found, labelled("l.json", SHAPES, ortho), None)
    assert result.trained_on.pixels == pytest.approx(80 * 80, rel=0.02)
    assert counts(result.trained_on.species["Poppy"]) == (1200, 400, 400)


def test_trained_on_ground_keeps_its_place_on_a_clipped_map(ortho):
    found = species_map("m.tif", MAPPED, ortho, FOOTPRINTS=footprint(ortho, (100, 40, 80, 60)))
    plants = layer([shapely.box(110, 50, 150, 90)], species=["poppy"])
    result = compare(clipped(found, left=100, top=20), plants, None, unlabelled="ground")
    assert (result.trained_on.pixels, result.flower.tp) == (4800, 0)


def test_other_places_and_photos_are_not_trained_on(ortho):
    far = raster(Path("far.tif"), texture(seed=1), Affine(0.02, 0, 500_000, 0, -0.02, 10), "EPSG:32647")
    labels = labelled("l.json", SHAPES, ortho)
    for other in far, photo(Path("elsewhere/ortho.png"), seed=2):
        found = species_map("m.tif", MAPPED, ortho, FOOTPRINTS=footprint(other, (0, 0, 300, 200)))
        assert compare(found, labels, None).to_dict()["trained_on"] is None


@pytest.mark.parametrize("make", [mosaic, photo])
def test_a_chip_that_was_trained_on_is_known_on_its_mosaic(make):
    whole = make(Path("whole.tif"))
    chip("chips/a.png", whole, 100, 20, [square("poppy", 10, 30, 40)])
    chip("chips/b.png", whole, 0, 100, [square("poppy", 10, 50)])
    found = species_map("m.tif", MAPPED, whole, FOOTPRINTS=footprint("chips/a.png", (0, 0, 100, 100)))
    result = compare(found, "chips", None)
    assert (result.trained_on.flower.tp, counts(result.flower)) == (1200, (0, 0, 400))


@pytest.mark.parametrize(("name", "side_px"), [("copy.png", 400), ("copy.jpg", 400), ("half.jpg", 200)])
def test_a_training_picture_that_was_saved_again_is_still_trained_on(name, side_px):
    rgb, truth, classes = bloom_scene(0, 400)
    original = raster(Path("ortho.tif"), rgb.transpose(1, 2, 0))
    upper = np.where(np.arange(400)[:, None] < 200, truth, np.uint8(255))
    labels = forage.read_labels(upper, image=original, class_names=classes, unlabelled="ignore")
    tag = json.dumps(list(map(asdict, footprints(cut_tiles(labels, None, 50, np.random.default_rng(0))))))

    def trained_pixels(rgb):
        Image.fromarray(rgb.transpose(1, 2, 0)).resize((side_px, side_px)).save(name, quality=70)
        codes = painted(width=side_px, height=side_px)
        return compare(species_map("m.tif", codes, name, FOOTPRINTS=tag), codes, None).trained_on.pixels

    assert trained_pixels(rgb) == side_px**2 / 2
    assert trained_pixels(bloom_scene(1, 400)[0]) == 0


def test_a_namesake_that_an_older_model_cannot_check_gets_a_caution(ortho):
    copy = photo(Path("again/ortho.png"))
    found = species_map("ortho.species.tif", MAPPED, copy, FOOTPRINTS=footprint(ortho, (0, 0, 300, 200)))
    assert "can't tell whether this is a copy" in str(compare(found, labelled("l.json", SHAPES, copy), None))


def test_a_sparsely_labelled_mosaic_is_read_only_where_it_is_labelled(monkeypatch):
    ortho = mosaic(Path("ortho.tif"), width=1500)
    found = species_map("m.species.tif", np.pad(MAPPED, [(0, 0), (0, 1200)]), ortho)
    labels = labelled("l.json", [*SHAPES, square("ground", 0, 0, 50)], ortho, imageWidth=1500)
    monkeypatch.setattr("forage.evaluation.overlays._QUICK_TO_SHOW_PX", 0)
    whole = compare(found, labels, "whole").to_dict()

    read, original = [], SpeciesMap.read
    monkeypatch.setattr(
        SpeciesMap, "read", lambda self, window: read.append(window) or original(self, window)
    )
    monkeypatch.setattr("forage.evaluation.pairing.SMALL_PX", 0)
    assert compare(found, labels, "sparse").to_dict() | {"files": []} == whole | {"files": []}
    assert max(window.col_off + window.width for window in read) <= 320
    monkeypatch.setattr(SpeciesMap, "read", original)
    overlays = [forage.open_map(f"{name}/m.overlay.all-species.tif") for name in ("sparse", "whole")]
    np.testing.assert_array_equal(overlays[0].read(), overlays[1].read())
    assert overlays[0].path.stat().st_size < overlays[1].path.stat().st_size


def test_a_trained_model_tells_its_own_ground_from_new_ground(meadow, meadow_model, other_meadow, meadow_map):
    own = compare(forage.map(meadow.mosaic, meadow_model), meadow.labels, None)
    assert own.trained_on_only
    assert compare(meadow_map, other_meadow.labels, None).trained_on.pixels == 0


def test_the_bee_labs_published_map(shared, monkeypatch):
    monkeypatch.undo()
    folder = shared / "data/beelab"
    result = compare(folder / "Research_May15_small.species.tif", folder / "Research_May15_small.xml", None)
    score = result.classes["Penstemon spectabilis"]
    assert (score.precision, score.recall) == pytest.approx((0.137, 0.278), abs=0.005)
    assert result.sparse_ground


def gps_photo(name, east_m, camera_height_m=8):
    """6 m wide. Only its tags say where it lies."""
    transform = Affine.translation(east_m, 0) @ TRANSFORM
    grid = Grid(300, 200, transform, CRS.from_string(UTM), camera_height_m=camera_height_m)
    write_raster(Path(name), texture(seed=round(east_m)).transpose(2, 0, 1), grid, photo=True)
    return Path(name)


@pytest.mark.parametrize(
    ("east_m", "camera_height_m", "is_warned"), [(8.005, 8, True), (20.005, 8, False), (8.005, None, False)]
)
def test_a_photo_within_the_gps_error_of_a_trained_place_gets_a_caution(east_m, camera_height_m, is_warned):
    trained, scored = gps_photo("a.tif", 0), gps_photo("b.tif", east_m, camera_height_m)
    found = species_map("m.tif", MAPPED, scored, FOOTPRINTS=footprint(trained, (0, 0, 300, 200)))
    result = compare(found, labelled("l.json", SHAPES, scored), None)
    assert result.trained_on.pixels == 0
    assert ("placed by its GPS" in str(result)) == is_warned


@pytest.mark.parametrize("learned_from", ["a.tif", "chips/a.png"])
def test_a_photos_own_trained_part_is_placed_exactly(learned_from):
    whole = gps_photo("a.tif", 0)
    chip("chips/a.png", whole, 100, 20, [square("poppy", 10, 30, 40)])
    (part,) = forage.read_labels("chips")
    picture = part.identity if learned_from.endswith(".png") else part.chip.parent
    tag = json.dumps([asdict(Footprint.of(picture, [Window(0, 0, 100, 100)]))])
    result = compare(
        species_map("m.tif", MAPPED, whole, FOOTPRINTS=tag), labelled("l.json", SHAPES, whole), None
    )
    assert result.trained_on.pixels == 100 * 100
    assert "placed by its GPS" not in str(result)
