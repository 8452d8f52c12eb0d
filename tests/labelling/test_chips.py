import base64
import json

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from rasterio.windows import Window

import forage
from forage.errors import ImageError, LabelError, OutputError, UsageError
from forage.labelling import chips as cutting
from forage.labelling.chips import cut_chip, outlines
from forage.labelling.selection import PlaceStatistics, choose, next_place
from forage.labels.read_labels import LabelFolder, read_chip
from forage.raster.identity import Footprint
from forage.raster.reader import open_picture
from tests.faults import disk_full_at
from tests.labels.scenes import TRANSFORM, labelme, marks, point, raster, square, text_file, texture
from tests.mapping.rules import CLASSES, CountingRule, colour_model
from tests.raster.scenes import PINK, WHITE

SIZE = 100


def field():
    """Six chips by four of one kind of ground, but for some pink in one and some blue in another."""
    pixels = texture(600, 400)
    pixels[125:165, 225:265] = PINK
    pixels[300:400, 400:480] = (40, 90, 240)
    return pixels


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ortho(tmp_path):
    return raster(tmp_path / "ortho.tif", field())


def cut(images, model=None, count=3, **options):
    return forage.chips(images, model, count=count, size_px=SIZE, **options)


def corners(result):
    return [chip.place.window.flatten()[:2] for chip in result.chips]


def label(chip, shapes, **more):
    return labelme(
        chip.path.with_suffix(".json"), shapes, picture=False, imageWidth=SIZE, imageHeight=SIZE, **more
    )


def tick(draft, **flags):
    document = json.loads(draft.read_text())
    draft.write_text(json.dumps(document | {"flags": document["flags"] | flags}))


def test_a_few_chips_show_every_kind_of_place_with_the_mosaics_own_pixels(ortho):
    result = cut(ortho)
    assert {(200, 100), (400, 300)} < set(corners(result))
    for chip in result.chips:
        np.testing.assert_array_equal(
            np.asarray(Image.open(chip.path)), field()[chip.place.window.toslices()]
        )
    assert result.illustration().startswith(b"\x89PNG")


def test_the_next_step_allows_for_chips_that_are_meant_for_a_test(ortho):
    advice = str(cut(ortho, count=1, output="other_labels"))
    assert "never both" in advice and "forage compare maps other_labels" in advice


def test_a_chip_remembers_its_place_when_it_is_renamed_and_its_mosaic_is_gone(ortho, tmp_path):
    (chip,) = cut(ortho, count=1, site="Hill", date="2024-06-03").chips
    fingerprint = open_picture(ortho).fingerprint
    ortho.unlink()
    chip.path.rename(tmp_path / "renamed.png")
    file = labelme(
        tmp_path / "renamed.json", [square("a", 0, 0)], picture=False, imageWidth=SIZE, imageHeight=SIZE
    )
    (labels,) = forage.read_labels(file, image=field())
    assert (labels.chip.window, labels.chip.fingerprint) == (chip.place.window, fingerprint)
    assert (labels.site, labels.date, labels.picture.grid.gsd_m) == (
        "Hill",
        "2024-06-03",
        pytest.approx(0.02),
    )
    assert labels.grid.transform @ (0, 0) == TRANSFORM @ chip.place.window.flatten()[:2]


def test_labels_on_chips_score_the_whole_mosaics_map(ortho):
    result = cut(ortho)
    for chip, corner in zip(result.chips, corners(result), strict=True):
        label(chip, [square("pink", 25, 25, side=40)] if corner == (200, 100) else [])
    scores = forage.compare(forage.map(ortho, colour_model()), "chips", None).to_dict()
    assert scores["pixels_scored"] == 3 * SIZE**2
    assert (scores["classes"]["pink"]["tp"], scores["classes"]["pink"]["iou"]) == (1600, 1)


def test_running_again_adds_other_places_and_changes_nothing(ortho, tmp_path):
    first = cut(ortho, colour_model())
    label(first.chips[0], [square("mine", 0, 0)])
    first.chips[0].path.unlink()
    before = {path: path.read_bytes() for path in first.folder.iterdir()}
    second = cut(ortho, colour_model(), count=100)
    assert len({*corners(first), *corners(second)}) == len(first.chips) + len(second.chips) == 24
    assert {path: path.read_bytes() for path in before} == before
    with pytest.raises(ImageError, match="all been cut"):
        cut(ortho)


def test_mosaics_of_one_name_keep_their_own_chips_and_dates(tmp_path):
    for seed, month in enumerate(("june", "july")):
        raster(tmp_path / month / "ortho.tif", texture(SIZE, SIZE, seed))
    rows = ["june/ortho.tif,2024-06-01,chips", "july/ortho.tif,2024-07-01,chips"]
    flights = text_file(tmp_path / "flights.csv", "mosaic,date,labels", *rows)
    for chip in cut(flights).chips:
        label(chip, [square("a", 0, 0)])
    for source in ("chips", flights):
        found = {(labels.chip.mosaic.parent.name, labels.date) for labels in forage.read_labels(source)}
        assert found == {("june", "2024-06-01"), ("july", "2024-07-01")}


def test_no_data_is_avoided_and_stays_no_data(tmp_path):
    alpha = np.zeros((400, 600, 1), np.uint8)
    alpha[:170, :130] = 255
    result = cut(raster(tmp_path / "o.tif", np.dstack([field(), alpha]), alpha="YES"), count=9)
    valid = {
        corner: open_picture(chip.path).read().valid.sum()
        for corner, chip in zip(corners(result), result.chips, strict=True)
    }
    assert valid == {(0, 0): 10_000, (0, 100): 7000}


def test_the_choice_depends_on_the_seed_but_not_on_threads(ortho, monkeypatch):
    monkeypatch.setattr(cutting, "MAX_PLACES", 8)
    runs = [
        corners(cut(ortho, output=f"{seed}-{threads}", seed=seed, threads=threads))
        for seed, threads in ((0, 1), (0, 3), (1, 1))
    ]
    assert runs[0] == runs[1] != runs[2]


def test_a_model_steers_the_choice_and_what_it_was_trained_on_is_skipped(ortho):
    result = cut(ortho, colour_model(), count=2)
    places = dict(zip(corners(result), result.chips, strict=True))
    assert set(places) == {(200, 100), (400, 300)}
    assert places[400, 300].unfamiliar_share == 0.8 and places[200, 100].uncertainty > 0
    trained = Footprint(
        "ortho", open_picture(ortho).fingerprint, 600, 400, None, TRANSFORM[:6], [(210, 110, 20, 20)]
    )
    assert (200, 100) not in corners(cut(ortho, colour_model(footprints=(trained,)), count=24, output="more"))


def test_choosing_weighs_need_and_does_not_repeat_a_kind():
    def place(colour, uncertainty=0.0, unfamiliar=0.0):
        return PlaceStatistics(np.array([colour]), np.zeros(1), uncertainty, unfamiliar)

    places = [
        place(0),
        place(5, 0.01),
        place(10, 0.4),
        place(10.1, 0.4),
        place(-9, 0.01, 0.6),
        place(0.1, 0.4),
    ]
    chosen = choose(places, [True] + [False] * 5, 2)
    assert chosen[0] in (2, 3) and chosen[1] == 4


def test_drafts_are_never_labels_until_they_are_checked(ortho):
    result = cut(ortho, colour_model(), count=2)
    mapped = forage.map(ortho, colour_model())
    for use in (forage.read_labels, forage.train, lambda labels: forage.compare(mapped, labels, None)):
        with pytest.raises(LabelError, match="nobody has checked"):
            use("chips")
    tick(result.chips[corners(result).index((200, 100))].path.with_suffix(".json"), checked=True)
    labels = forage.read_labels("chips")
    assert (len(labels), len(labels.drafts)) == (1, 1)
    np.testing.assert_array_equal(labels[0].rasterise(), mapped.read(Window(200, 100, SIZE, SIZE)))


def test_a_draft_sees_beyond_its_chip_and_is_in_its_pixels_at_any_resolution(tmp_path):
    pixels = texture(200, SIZE)
    pixels[20:60, 50:90], pixels[20:60, 110:140] = PINK, WHITE
    for chip in cut(raster(tmp_path / "o.tif", pixels), colour_model(gsd_m=0.04)).chips:
        tick(chip.path.with_suffix(".json"), checked=True)
    plants = [
        (plant.code, plant.window.flatten())
        for labels in forage.read_labels("chips")
        for plant in labels.plants
    ]
    assert sorted(plants) == [(1, (50, 20, 40, 40)), (2, (10, 20, 30, 40))]


def test_a_counted_species_is_drafted_as_points(tmp_path):
    pixels = texture(200, SIZE)
    pixels[20:27, 150:157] = pixels[60:67, 120:127] = PINK
    ortho, model = raster(tmp_path / "o.tif", pixels), colour_model(CountingRule())
    result = cut(ortho, model, count=2)
    labels = read_chip(result.chips[corners(result).index((100, 0))].path.with_suffix(".json"))
    assert marks(labels) == [("pink", 53.5, 23.5, 0, 0), ("pink", 23.5, 63.5, 0, 0)]
    assert labels.drafted and not labels.plants
    assert sorted(chip.drafted_shapes for chip in result.chips) == [0, 2]


def test_one_place_at_a_time_is_chosen_and_cut_as_chips_would(ortho, tmp_path):
    picture = open_picture(ortho)
    (chip,) = cut(ortho, count=1).chips
    assert next_place(picture, None, [], SIZE) == chip.place.window
    assert next_place(picture, None, [chip.place.window], SIZE) != chip.place.window
    assert next_place(picture, None, [picture.grid.whole], SIZE) is None
    png = cut_chip(picture, chip.place.window, tmp_path / "other")
    assert (png.name, png.read_bytes()) == (chip.path.name, chip.path.read_bytes())


def test_a_chip_that_was_only_begun_never_teaches_its_blanks(ortho, caplog):
    done, begun, unflagged, empty = cut(ortho, count=4).chips

    def complete(**options):
        by_name = {labels.name: labels.complete for labels in forage.read_labels("chips", **options)}
        return [by_name[chip.path.stem] for chip in (done, begun, unflagged, empty)]

    for chip in (done, begun):
        label(chip, [square("a", 0, 0)], flags={"complete": False})
    label(unflagged, [square("a", 0, 0)])
    label(empty, [], flags={"complete": False})
    assert complete() == [True, True, True, False]
    tick(done.path.with_suffix(".json"), complete=True)
    assert complete() == [True, False, False, False]
    assert sum(labels.complete for labels in forage.read_labels(sorted(done.path.parent.glob("*.json")))) == 1
    assert "On unfinished pictures (3) they are unknown" in caplog.text
    assert complete(unlabelled="ground") == [True] * 4
    label(begun, [square("ground", 0, 0)], flags={"partial": True})
    assert complete(unlabelled="ground") == [True, False, True, True]


def test_a_folder_is_read_again_only_where_it_has_changed(ortho, tmp_path, caplog):
    folder = LabelFolder(tmp_path / "chips")
    assert len(folder.read()) == 0
    first, second, _ = sorted(cut(ortho).chips, key=lambda chip: chip.path)
    assert len(folder.read()) == 0
    label(first, [square("a", 0, 0)])
    label(second, [point("a", 5, 5), square("ground", 50, 50)], flags={"partial": True})
    before = folder.read()
    label(second, [point("a", 5, 5), point("a", 25, 5)], flags={"partial": True})
    text_file(tmp_path / "chips/labelling.json", '{"rule": "petals"}')
    after = folder.read()
    assert after[0] is before[0] and [labels.complete for labels in after] == [True, False]
    assert (len(before[1].marks), len(after[1].marks), after.rule) == (1, 2, "petals")
    assert not [record for record in caplog.records if record.name.startswith("forage.labels")]
    assert after.to_dict()["classes"] == forage.read_labels("chips").to_dict()["classes"]


def test_outlines_keep_holes_and_what_grows_in_them_and_drop_specks(tmp_path):
    species = np.zeros((200, 300), np.uint8)
    for radius, code in ((90, 2), (60, 0), (30, 1), (15, 2)):
        cv2.circle(species, (100, 100), radius, code, -1)
    species[5:8, 250:253] = 1
    shapes = outlines(species, CLASSES)
    assert [shape["label"] for shape in shapes] == ["white", "_background_", "pink", "_background_", "white"]
    (labels,) = forage.read_labels(labelme(tmp_path / "draft.json", shapes))
    assert (labels.rasterise() == species).mean() > 0.98


def test_unlabelled_or_resized_chips_are_explained(ortho):
    (chip,) = cut(ortho, count=1).chips
    with pytest.raises(LabelError, match="none is labelled yet"):
        forage.read_labels("chips")
    with Image.open(chip.path) as picture:
        record = PngImagePlugin.PngInfo()
        record.add_text(*next(iter(picture.text.items())))
        picture.resize((50, 50)).save(chip.path, pnginfo=record)
    with pytest.raises(LabelError, match="resized"):
        forage.read_labels(label(chip, []))


def test_a_failure_leaves_no_chips(ortho, tmp_path):
    with pytest.raises(UsageError):
        cut(ortho, count=0)
    with pytest.raises(OutputError), disk_full_at(2000):
        cut(ortho)
    assert not list(tmp_path.glob("chips/*"))


def test_the_loop_with_a_trained_model(meadow_model, other_meadow):
    result = forage.chips(other_meadow.mosaic, meadow_model.path, count=2, size_px=300)
    (truth,) = forage.read_labels(other_meadow.labels)
    for chip in result.chips:
        tick(chip.path.with_suffix(".json"), checked=True)
    for labels in forage.read_labels("chips"):
        drafted, true = labels.rasterise() > 0, truth.rasterise(labels.chip.window) > 0
        assert (drafted & true).sum() > 0.5 * (drafted | true).sum()


def test_the_command(ortho, cli):
    run = cli("chips", ortho, "--size-px", SIZE, "-n", 2, "-o", "to label", "--json")
    assert run.code == 0
    assert [Image.open(chip["path"]).size for chip in json.loads(run.out)["chips"]] == [(SIZE, SIZE)] * 2
    assert "labelme 'to label'" in cli("chips", ortho, "--size-px", SIZE, "-n", 1, "-o", "to label").out


@pytest.mark.parametrize("embeds", [False, True])
def test_a_mosaics_bands_are_not_chosen_again_in_its_chips(tmp_path, embeds):
    bgr = raster(tmp_path / "bgr.tif", field()[..., ::-1])
    (chip,) = cut(bgr, count=1, bands="3,2,1").chips
    label(chip, [square("a", 0, 0)], imageData=embeds and base64.b64encode(chip.path.read_bytes()).decode())
    (labels,) = forage.read_labels("chips", bands="3,2,1")
    assert labels.chip
    np.testing.assert_array_equal(np.dstack(labels.picture.read().rgb), field()[chip.place.window.toslices()])
