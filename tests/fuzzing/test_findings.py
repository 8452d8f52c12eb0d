"""One small file for each kind of fault that fuzzing found, or that is too rare for it to find."""

import io
import json
import os
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image, PngImagePlugin

import forage
from forage.errors import LabelError, ModelError, SheetError
from forage.features.pyramid import MEASURES
from forage.features.textons import Textons
from forage.geo.vectors import read_vectors
from forage.labels.annotations import PNG_KEY
from forage.models.window.mlp import MLP
from forage.tables.schemas import read_flights
from forage.tables.sheet import read_sheet
from tests.fuzzing import samples
from tests.fuzzing.caps import capped
from tests.labels.scenes import labelme, layer, raster, shape, square, text_file, xml


def read(source, **options):
    with capped():
        return samples.shown(forage.read_labels(source, **options))


def rewrite(file, name, change, **lies):
    """Change one member of a ZIP file, and what the directory says of it."""
    with zipfile.ZipFile(file) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(file, "w") as archive:
        for member in (members | {name: change(members[name])}).items():
            archive.writestr(*member)
        for field, value in lies.items():
            setattr(archive.getinfo(name), field, value)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,1e300,2,,,,", "too large"),
        ("a,1,2,3 June 99999999999999999999,,,", "not a date"),
        (f"a,1,2,1{' ' * 100_000}x,,,", "not a date"),
        (f"a,,,,1{' ' * 100_000}x y,3 4,", "not a pair"),
        (f"a,1,2,,,,{10**30}", "not an EPSG code"),
        ("a,1e11,1e11,,,,", "beyond the limit"),
        ("a,,,,0 0,999999 999999,", "not found"),
        ("\u2010_,1,2,,,,", "has no name"),
    ],
    ids=lambda value: value[:16],
)
def test_an_absurd_cell(tmp_path, row, message):
    mosaic = "" if "date" in message else "gone.tif"
    file = text_file(tmp_path / "a.csv", "species,x,y,date,corner 1,corner 2,epsg,mosaic", f"{row},{mosaic}")
    with pytest.raises((LabelError, SheetError), match=message) as refusal:
        read(file, date="2024-06-03")
    assert len(str(refusal.value)) < 500


def test_a_very_wide_header_over_many_short_rows(tmp_path):
    file = text_file(tmp_path / "a.csv", "species" + "," * 50_000, *["a"] * 10_000)
    with capped():
        assert read_sheet(file, {"species": ()}).texts("species") == ["a"] * 10_000


@pytest.mark.parametrize(
    ("old", "new", "species"),
    [
        (b'"A1:C3"', b'"A1:XFD1048576"', ["a", "a"]),
        (b'"A1:C3"', b'"A1:A1"', ["a", "a"]),
        (b'"A2:A3"', b'"A2:A1048576"', ["a", "a"]),
        (b'"A2:A3"', b'"D2:XFD1048576"', ["a", ""]),
        (b'ref="A1"', b'ref="A1:XFD1048576"', ["a", "a"]),
        (b"</sheetData>", b'<row r="1048576"><c r="XFD1048576"/></row></sheetData>', ["a", "a"]),
    ],
    ids=["vast", "understated", "merged column", "merged sheet", "linked sheet", "far cell"],
)
def test_a_workbook_costs_what_it_holds_whatever_size_it_declares(tmp_path, old, new, species):
    file, _ = samples.workbook(tmp_path)
    assert old in zipfile.Path(file, "xl/worksheets/sheet1.xml").read_bytes()
    rewrite(file, "xl/worksheets/sheet1.xml", lambda data: data.replace(old, new))
    with capped():
        assert read_sheet(file, {"species": ()}).texts("species") == species


def test_a_workbook_with_a_row_past_the_last(tmp_path):
    file, _ = samples.workbook(tmp_path)
    rewrite(file, "xl/worksheets/sheet1.xml", lambda data: data.replace(b'r="3"', b'r="99999999999"'))
    with capped(), pytest.raises(SheetError, match="not a readable workbook"):
        read_sheet(file, {"species": ()})


@pytest.mark.parametrize("written", ["é" * 300, "x/" * 3000, "a\ud800/\0b"], ids=["long", "deep", "no text"])
def test_a_path_that_no_system_could_hold(tmp_path, written):
    (labels,) = read(labelme(tmp_path / "plot.json", [square("a", 0, 0)], imagePath=written))
    assert labels.picture.path == tmp_path / "plot.png"
    file = text_file(tmp_path / "flights.csv", "mosaic", written.encode(errors="ignore").decode())
    assert not read_flights(file)[0].mosaic.exists()


def test_a_picture_that_is_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    file = labelme(tmp_path / "plot.json", [square("a", 0, 0)], imagePath="pipe")
    assert read(file, image=tmp_path / "plot.png")[0].pixel_counts[1] == 400


@pytest.mark.parametrize("encoding", ["nonsense", "gbk", "hex"])
def test_xml_in_an_encoding_that_its_parser_lacks(tmp_path, encoding):
    file = xml(tmp_path / "plot.xml")
    file.write_text(f'<?xml version="1.0" encoding="{encoding}"?>{file.read_text()}')
    with pytest.raises(LabelError, match="not valid XML"):
        read(file)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (square({"a": 1}, 0, 0), "no label"),
        (square("\u200b", 0, 0), "no label"),
        (shape("a", [[0, 0], [999_999, 0]], "circle"), "over 8,192 pixels across"),
        (shape("a", [[0, 0], [999_999, 999_999]], "line"), "over 8,192 pixels across"),
    ],
)
def test_an_absurd_shape(tmp_path, entry, message):
    with pytest.raises(LabelError, match=message):
        read(labelme(tmp_path / "plot.json", [entry]))


def test_a_long_or_intricate_outline_costs_what_it_covers(tmp_path):
    band = shape("a", [[0, 0], [299_999, 0], [299_999, 199], [0, 199]])
    file = labelme(tmp_path / "wide.json", [band], picture=False, imageWidth=300_000)
    assert read(file)[0].pixel_counts[1] == pytest.approx(300_000 * 200, rel=0.01)
    turns = np.linspace(0, 2 * np.pi, 150_000)
    ring = shape("a", (100 + 90 * np.c_[np.cos(turns), np.sin(turns)]).round(2).tolist())
    assert read(labelme(tmp_path / "fine.json", [ring]))[0].pixel_counts[1] == pytest.approx(
        np.pi * 90**2, rel=0.02
    )


def test_thousands_of_shapes_in_one_place(tmp_path):
    (labels,) = read(labelme(tmp_path / "plot.json", [square("a", 0, 0)] * 5000))
    assert [plant.pixels for plant in labels.plants] == [400]


def test_absurd_gis_shapes():
    scribble = shapely.Polygon(np.random.default_rng(0).uniform(0, 200, (5000, 2)))
    for polygon, message in ((scribble, "crosses itself"), (shapely.box(0, 0, 1e300, 1), "impossible")):
        with capped(), pytest.raises(SheetError, match=message):
            read_vectors(layer([polygon]))


def test_a_field_that_holds_lists_is_text():
    features = read_vectors(layer([shapely.box(0, 0, 9, 9)] * 2, plot=[["A", "B"], "C"]))
    assert features["plot"].tolist() == ["['A', 'B']", "C"]


def test_a_shapefile_whose_crs_is_not_text(tmp_path):
    file, use = samples.shapefile(tmp_path, ".prj")
    file.write_bytes(file.read_bytes().replace(b"WGS_1984_UTM", b"\xff"))
    with pytest.raises(SheetError, match="can't be read"):
        use()


def test_a_raster_of_complex_numbers(tmp_path):
    with pytest.raises(LabelError, match="whole numbers"):
        read(raster(tmp_path / "mask.tif", np.ones((5, 5), np.complex64)))


@pytest.mark.parametrize(
    "change",
    [
        {"site": 7},
        {"date": "soon"},
        {"full_scale": -1},
        {"window": [-5, 0, 300, 200]},
        {"grid": [300, 200, [1e-9, 0, 0, 0, 1e-9, 0], None, None]},
        {"grid": [300, 200, [1e300, 0, 0, 0, "x", 0], None, None]},
        {"grid": [300, 200, [1, 0, 0, 0, 1, 0], None, -1]},
    ],
    ids=str,
)
def test_a_chip_with_a_wrong_record(tmp_path, change):
    file, use = samples.chip(tmp_path)
    with Image.open(io.BytesIO(file.read_bytes())) as picture:
        notes = PngImagePlugin.PngInfo()
        notes.add_text(PNG_KEY, json.dumps(json.loads(picture.text[PNG_KEY]) | change))
        picture.save(file, pnginfo=notes)
    with pytest.raises(LabelError, match="damaged"):
        use()


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (["format"], 0),
        (["classes", 2], "a"),
        (["validation", "fold_mean_iou"], []),
        (["footprints", 0, "transform"], [1.0]),
        (["footprints", 0, "boxes", 0], [1, 2, 3]),
        (["footprints", 0, "boxes", 0, 2], -1),
        (["footprints", 0, "crs"], "x"),
        (["footprints", 0, "width"], 10**400),
        (["predictor", "grid"], {"window_px": 249, "stride_px": 249}),
        (["predictor", "novelty", "limit"], 1e-300),
        (["predictor", "textons", "plant_bias"], 1e29),
        (["predictor", "textons", "biases"], "predictor.textons.plant_weights.npy"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_model_with_a_wrong_value(tmp_path, place, value):
    def change(data):
        parent = document = json.loads(data)
        for key in place[:-1]:
            parent = parent[key]
        parent[place[-1]] = value
        return json.dumps(document)

    file, use = samples.model(tmp_path, "windows")
    rewrite(file, "model.json", change)
    with pytest.raises(ModelError, match="damaged"):
        use()


@pytest.mark.parametrize(
    ("change", "lies"),
    [
        (lambda data: data.replace(b"}", b"(", 1), {}),
        (lambda data: data[:-4] + np.float32(3e38).tobytes(), {}),
        (bytes, {"compress_type": zipfile.ZIP_BZIP2}),
        (bytes, {"compress_type": zipfile.ZIP_LZMA}),
        (bytes, {"file_size": 20}),
        (bytes, {"file_size": 2**31 - 1}),
    ],
    ids=["header", "overflow", "bzip2", "lzma", "understated", "overstated"],
)
def test_a_model_with_a_wrong_array(tmp_path, change, lies):
    file, use = samples.model(tmp_path, "windows")
    rewrite(file, "predictor.textons.biases.npy", change, **lies)
    with capped(), pytest.raises(ModelError, match="damaged"):
        use()


def test_a_small_model_file_cannot_ask_for_gigabytes_a_block():
    def zeros(*shape):
        return np.zeros(shape, np.float32)

    stages, many = samples.random_predictor().stages, 100_000
    for build in (
        lambda: Textons(zeros(many, MEASURES), zeros(many), zeros(many), 0),
        lambda: MLP((zeros(many, 3), zeros(1, many)), (zeros(many), zeros(1))),
        lambda: replace(stages.novelty, prototypes=zeros(many, 3)),
    ):
        with pytest.raises(ValueError):
            build()
