"""Files that could be put on the wrong picture, on the wrong pixels, or in the wrong class."""

import json

import numpy as np
import pytest
import shapely
from PIL import ExifTags, Image
from pyproj import Transformer
from pyproj.transformer import TransformerGroup
from rasterio import Affine

from forage import read_labels
from forage.errors import ForageError, LabelError
from tests.labels.scenes import (
    HEIGHT,
    WIDTH,
    box,
    cell_counter,
    coco,
    encoded,
    labelme,
    layer,
    marks,
    mosaic,
    names,
    photo,
    point,
    raster,
    square,
    text_file,
    texture,
    voc,
    xml,
)

WRITERS = {
    "labelme": lambda path, picture: labelme(
        path.with_suffix(".json"), [point("a", 9, 9)], False, imagePath=picture
    ),
    "voc": lambda path, picture: voc(path.with_suffix(".xml"), ("a", 1, 1, 9, 9), filename=picture),
    "cell counter": lambda path, picture: cell_counter(path.with_suffix(".xml"), {"a": [(9, 9)]}, picture),
    "coco": lambda path, picture: coco(path.with_suffix(".json"), {picture: [{"bbox": [1, 1, 9, 9]}]}),
    "sheet": lambda path, picture: text_file(
        path.with_suffix(".csv"), "mosaic,species,column,row", f"{picture},a,9,9"
    ),
}


@pytest.mark.parametrize("kind", ["labelme", "voc", "cell counter"])
def test_a_file_that_names_one_picture_and_is_named_after_another_is_refused(tmp_path, kind):
    for number in (1, 2):
        photo(tmp_path / f"{number}.png", seed=number)
    file = WRITERS[kind](tmp_path / "2", "1.png")
    with pytest.raises(LabelError, match=r"drawn on .*1\.png, but is named after .*2\.png"):
        read_labels(tmp_path)
    assert read_labels(file, image=tmp_path / "2.png")[0].name == "2"


@pytest.mark.parametrize("kind", WRITERS)
def test_the_given_picture_must_be_the_one_that_a_file_names_or_a_copy(tmp_path, kind, caplog):
    named = photo(tmp_path / "june/ortho.png")
    file = WRITERS[kind](tmp_path / "june/labels", "ortho.png")
    with pytest.raises(LabelError, match="one flight only"):
        read_labels(file, image=mosaic(tmp_path / "august/ortho.tif", seed=1))
    original = mosaic(tmp_path / "original.tif")
    assert read_labels(file, image=original)[0].picture.path == original
    named.unlink()
    assert read_labels(file, image=original)[0].picture.path == original
    assert "taken to be 'original' under another name" in caplog.text


def test_an_embedded_picture_settles_a_stale_name_and_contradicts_another_flight(tmp_path):
    for number in (1, 2):
        photo(tmp_path / f"{number}.png", seed=number)
    file = labelme(
        tmp_path / "2.json", [point("a", 9, 9)], False, imagePath="1.png", imageData=encoded(texture(seed=2))
    )
    assert read_labels(file)[0].picture.path == tmp_path / "2.png"
    with pytest.raises(LabelError, match="holds the picture that it was drawn on"):
        read_labels(file, image=tmp_path / "1.png")


@pytest.mark.parametrize("written", ["{month}/a.png", "D:\\flights\\{month}\\a.png", "a.png"])
def test_namesakes_in_a_folder_of_pictures_are_told_apart_by_their_folders(tmp_path, written):
    for seed, month in enumerate(("july", "june")):
        photo(tmp_path / f"photos/{month}/a.png", seed=seed)
        WRITERS["labelme"](tmp_path / f"drawn/{month}/a", written.format(month=month))
    found = read_labels(tmp_path / "drawn", image=tmp_path / "photos")
    assert [labels.picture.path.parent.name for labels in found] == ["july", "june"]


def test_rows_of_two_flights_never_fall_back_on_one_namesake(tmp_path, image):
    rows = ["june/ortho.tif,a,9,9", "august/ortho.tif,b,50,50"]
    with pytest.raises(LabelError, match=r"lists june/ortho\.tif and august/ortho\.tif, but only"):
        read_labels(text_file(tmp_path / "a.csv", "mosaic,species,column,row", *rows))


def test_a_class_raster_names_a_picture_only_if_that_is_there(tmp_path, image, caplog):
    Image.fromarray(np.tri(HEIGHT, WIDTH, dtype=np.uint8)).save(file := tmp_path / "june_mask.png")
    assert read_labels(file, image=image, class_names=["ground", "a"])[0].name == "ortho"
    assert "another name" not in caplog.text
    photo(tmp_path / "june.png", seed=1)
    with pytest.raises(LabelError, match="one flight only"):
        read_labels(file, image=image, class_names=["ground", "a"])


def test_a_layer_that_names_its_pictures_or_its_flight_is_heeded(tmp_path, image):
    mosaic(tmp_path / "other.tif", seed=1)
    plants = layer([shapely.Point(9, 9), shapely.Point(50, 50)], species=["a", "b"])
    plants.assign(image_path=["ortho.tif", "other.tif"]).to_file(tmp_path / "plants.shp")
    assert read_labels(tmp_path / "plants.shp", image=image, unlabelled="ignore").classes == ("ground", "a")
    attached = plants.assign(photo=["DCIM/1.jpg", "DCIM/2.jpg"])
    assert len(read_labels(attached, image=image, unlabelled="ignore")[0].marks) == 2
    with pytest.raises(LabelError, match="flight date 2024-06-01, but the mosaic was flown on 2024-08-01"):
        read_labels(plants.assign(flight_date="2024-06-01"), image=image, date="2024-08-01")


def test_pixels_of_another_site_are_not_put_on_the_mosaic(tmp_path, image):
    file = text_file(tmp_path / "a.csv", "site,species,column,row", "Hill,a,9,9", "Creek,b,50,50")
    assert read_labels(file, image=image, site="hill").classes == ("ground", "a")
    with pytest.raises(LabelError, match="several sites"):
        read_labels(file, image=image)


def test_labels_are_read_at_any_depth_and_whatever_is_not_is_named(tmp_path, caplog):
    for seed, folder in enumerate(("", "june", "a/b/c/d/e/f")):
        photo(tmp_path / folder / "plot.png", seed=seed)
        WRITERS["voc"](tmp_path / folder / "plot", "plot.png")
    (tmp_path / "june/loop").symlink_to(tmp_path)
    strangers = [
        text_file(tmp_path / "a" / name, text)
        for name, text in (("via.json", "{}"), ("cvat.xml", "<annotations/>"), ("plants.csv", "species"))
    ]
    assert len(read_labels(tmp_path)) == 3
    assert all(str(path) in caplog.text for path in strangers)


def test_a_backup_in_the_folder_is_not_joined_to_the_labels_but_a_file_beside_them_is(tmp_path):
    labelme(tmp_path / "plot.json", [square("a", 0, 0)])
    labelme(tmp_path / "more.json", [square("b", 50, 0)], False, imagePath="plot.png")
    assert len(read_labels(tmp_path)[0].plants) == 2
    labelme(tmp_path / "old/plot.json", [square("a", 90, 0)])
    with pytest.raises(LabelError, match="both label"):
        read_labels(tmp_path)


@pytest.mark.parametrize("written", ["plot_mask_0.png", "june/plot_mask_0.png"])
def test_cvats_masks_lie_in_a_subfolder_of_masks(tmp_path, written):
    for folder, side in (("Masks", 5), ("Masks/june", 20)):
        (tmp_path / "default" / folder).mkdir(parents=True)
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        mask[:side, :side] = 255
        Image.fromarray(mask).save(tmp_path / "default" / folder / "plot_mask_0.png")
    photo(tmp_path / "default/june/plot.png")
    xml(
        tmp_path / "default/june/plot.xml",
        f"<object><name>a</name><segm><mask>{written}</mask></segm></object>",
    )
    assert read_labels(tmp_path)[0].pixel_counts[1] == 400


@pytest.mark.parametrize("code", range(1, 9))
def test_tools_that_ignore_the_orientation_tag_draw_on_the_stored_pixels(tmp_path, code):
    pixels, exif = texture(), Image.Exif()
    pixels[10:30, 40:60, 0] = pixels[100:110, 200:230, 1] = 255
    exif[ExifTags.Base.Orientation] = code
    Image.fromarray(pixels).save(tmp_path / "plot.png", exif=exif)
    shapes = [square("a", 40, 10, difficult=False), box("b", 200, 100, 230, 110)]
    (labels,) = read_labels(labelme(tmp_path / "plot.json", shapes, picture=False))
    red, green, _ = labels.picture.read().rgb == 255
    np.testing.assert_array_equal(labels.rasterise() == 1, red)
    rows, columns = np.nonzero(green)
    centre = columns.mean() + 0.5, rows.mean() + 0.5
    assert marks(labels) == [("b", *centre, np.ptp(columns) + 1, np.ptp(rows) + 1)]
    assert marks(read_labels(cell_counter(tmp_path / "c.xml", {"b": [(215, 105)]}))[0]) == [
        ("b", *centre, 0, 0)
    ]


def test_x_anylabelings_own_tick(tmp_path):
    labelme(tmp_path / "1.json", [square("a", 0, 0)], checked=False)
    assert read_labels(tmp_path)[0].complete
    labelme(tmp_path / "2.json", [square("a", 0, 0)], checked=True, flags={"checked": False})
    assert [(labels.complete, labels.drafted) for labels in read_labels(tmp_path)] == [
        (False, False),
        (True, True),
    ]


def test_a_plant_wholly_under_a_later_species_is_still_a_plant(tmp_path, image, caplog):
    nested = [square("a", 45, 45, 10), square("b", 40, 40, 30), square("c", 10, 10, 100)]
    (labels,) = read_labels(labelme(tmp_path / "plot.json", [*nested, square("__ignore__", 45, 45, 2)]))
    assert labels.pixel_counts[1:].tolist() == [96, 800, 9100]
    polygons = layer([shapely.box(40, 40, 60, 60), shapely.box(10, 10, 110, 110)], species=["a", "b"])
    assert read_labels(polygons, image=image, unlabelled="ground")[0].pixel_counts[1] == 400
    renamed = [square("a", 0, 0), square("b", 0, 0), square("a", 50, 50), square("ground", 40, 40, 50)]
    assert names(read_labels(labelme(tmp_path / "plot.json", renamed))[0])[[5, 55], [5, 55]].tolist() == [
        "b",
        "ground",
    ]
    assert "wholly under later ground (1; the first is number 3)" in caplog.text


def test_class_0_is_never_quietly_ground(tmp_path, image, caplog):
    def read(*classes, **options):
        rows = (f"{name},{60 * index},0,{60 * index + 50},50" for index, name in enumerate(classes))
        return read_labels(
            text_file(tmp_path / "a.csv", "label,xmin,ymin,xmax,ymax", *rows), image=image, **options
        )

    assert read("0", "1").mark_counts() == {"0": 1, "1": 1}
    assert "'0' is taken to be a species" in caplog.text
    with pytest.raises(ForageError, match="row 3: the species 0 could be a code or mean ground"):
        read("sage", "0")
    table = text_file(tmp_path / "species.csv", "code,species", "0,ground", "1,sage")
    assert read("0", "1", species=table)[0].pixel_counts.tolist() == [2500, 0]


def test_a_black_and_white_mask_is_asked_about(tmp_path, image):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[:50, :50] = 255
    Image.fromarray(mask).save(file := tmp_path / "ortho_mask.png")
    for lines in ([], ["ground", "lupine"]):
        if lines:
            text_file(tmp_path / "classes.txt", *lines)
        with pytest.raises(LabelError, match="255 could be the plants or what to leave out"):
            read_labels(file)
    with pytest.raises(LabelError, match="255 could be the plants"):
        read_labels(mask, image=image, class_names=["ground", "lupine"])
    for name, expected in (("lupine", "lupine"), ("__ignore__", "?")):
        text_file(tmp_path / "classes.txt", "0 ground", f"255 {name}")
        assert names(read_labels(file)[0])[[9, 99], 9].tolist() == [expected, "ground"]


@pytest.mark.parametrize("pattern", ["{}", "plant_{}", "Salvia {:02}"])
def test_running_numbers_are_no_species_unless_a_table_lists_them(tmp_path, pattern):
    typed = [pattern.format(number) for number in range(1, 7)]
    file = labelme(tmp_path / "plot.json", [square(name, 30 * index, 0) for index, name in enumerate(typed)])
    with pytest.raises(LabelError, match="seem to number plants"):
        read_labels(file)
    table = text_file(tmp_path / "species.csv", "species,aliases", f"sage,{';'.join(typed)}")
    assert read_labels(file, species=table).classes == ("ground", "sage")
    twice = [square(name, 30 * index, top) for index, name in enumerate(typed) for top in (0, 50)]
    assert len(read_labels(labelme(file, twice)).classes) == 7


def test_sources_under_different_labelling_rules_are_not_mixed(tmp_path):
    for rule in ("petals", "plants"):
        labelme(tmp_path / rule / f"{rule}.json", [square("a", 0, 0)])
        text_file(tmp_path / rule / "labelling.json", json.dumps({"rule": rule}))
    assert read_labels(sorted(tmp_path.glob("petals/*.json"))).rule == "petals"
    with pytest.raises(LabelError, match="different labelling rules"):
        read_labels(tmp_path)


def marked(source, **options):
    (labels,) = read_labels(source, unlabelled="ignore", **options)
    return [name for name, *_ in marks(labels)]


@pytest.mark.parametrize(
    ("heading", "cells", "expected"),
    [
        *((heading, ["ortho", "august"], ["a"]) for heading in ("Mosaic name", "Image File", "Flight")),
        *(
            (heading, ["2024-06-03", "2024-08-05"], ["a"])
            for heading in ("Flight date", "eventDate", "Datum")
        ),
        ("Flight", [1, 2], ["a", "b"]),
        ("photo", ["IMG_1.jpg", ""], ["a", "b"]),
    ],
)
def test_another_flights_rows_are_known_under_any_usual_heading(tmp_path, image, heading, cells, expected):
    rows = f"{cells[0]},a,434001,3773999", f"{cells[1]},b,434002,3773998"
    sheet = text_file(tmp_path / "plants.csv", f"{heading},species,easting,northing", *rows)
    assert marked(sheet, image=image, date="2024-06-03") == expected


@pytest.mark.filterwarnings("ignore:Column names longer", "ignore:Normalized/laundered")
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"date": ["2024-06-03"] * 2, "flight_date": ["2024-08-05"] * 2}, "flight date 2024-08-05"),
        ({"survey_date": ["2024-06-03", "2024-08-05"]}, "dated from"),
        ({"mosaic_name": ["july", "august"]}, "none for ortho"),
        ({"raster": ["july.tif", "august.tif"]}, "none for ortho"),
    ],
)
def test_a_shapefiles_shortened_fields_still_tell_its_flight(tmp_path, image, fields, message):
    layer(shapely.points([(9, 9), (50, 50)]), species=["a", "b"], **fields).to_file(tmp_path / "plants.shp")
    with pytest.raises(LabelError, match=message):
        marked(tmp_path / "plants.shp", image=image, date="2024-06-03")


def test_a_macs_accents_and_cocos_ignore_flag(tmp_path):
    photo(tmp_path / "images" / "pre\u0301s.png")
    boxes = [{"bbox": [1, 1, 9, 9], "ignore": 0}, {"bbox": [50, 50, 9, 9], "ignore": 1}]
    coco(tmp_path / "labels.json", {"pr\u00e9s.png": boxes})
    assert read_labels(tmp_path)[0].picture and marked(tmp_path) == ["a"]


def test_geojson_may_give_its_crs_as_a_bare_code(tmp_path, image):
    document = layer([shapely.Point(9, 9)], species=["a"]).to_crs(3857).to_geo_dict()
    document["crs"] = {"type": "EPSG", "properties": {"code": 3857}}
    assert marked(text_file(tmp_path / "a.geojson", json.dumps(document)), image=image) == ["a"]


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("start x,start y,end x,end y,utm zone,datum", "{},{},{},{},10 north,WGS84"),
        ("start,end,epsg", "{} {},{} {},32610"),
    ],
)
def test_a_transect_is_in_the_crs_that_its_sheet_states(tmp_path, image, headings, cells):
    to_zone_10 = Transformer.from_crs(32611, 32610).transform
    line = cells.format(*to_zone_10(434_001, 3_773_998), *to_zone_10(434_004, 3_773_998))
    sheet = text_file(tmp_path / "t.csv", f"transect,{headings},step,species", f"T,{line},1,none")
    ground = np.argwhere(names(read_labels(sheet, image=image)[0]) == "ground")
    assert (ground.min(0).tolist(), ground.max(0).tolist()) == ([50, 50], [149, 99])


@pytest.mark.filterwarnings("ignore:Best transformation is not available")
def test_a_class_raster_that_a_missing_datum_grid_would_misplace_is_refused(tmp_path):
    if TransformerGroup(4326, 27700).best_available:
        pytest.skip("the British datum grid is installed")
    image = raster(tmp_path / "ortho.tif", texture(), Affine(0.02, 0, 4e5, 0, -0.02, 3e5), "EPSG:27700")
    x, y = Transformer.from_crs(27700, 32630).transform(4e5, 3e5)
    mask = np.ones((HEIGHT, WIDTH), np.uint8)
    path = raster(tmp_path / "classes.tif", mask, Affine(0.02, 0, x, 0, -0.02, y), "EPSG:32630")
    with pytest.raises(LabelError, match="metres off"):
        read_labels(path, image=image, class_names=["ground", "a"], unlabelled="ignore")
