import base64
import io
import json

import numpy as np
import pytest
import shapely
from PIL import ExifTags, Image

from forage import read_labels
from forage.errors import ImageError, LabelError
from forage.geo.grid import Grid
from forage.labels.formats import drawn
from tests.labels.scenes import (
    HEIGHT,
    WIDTH,
    encoded,
    labelme,
    layer,
    marks,
    mosaic,
    names,
    photo,
    polygon,
    read_on_grids,
    shape,
    square,
    text_file,
    texture,
    xml,
)

TRIANGLE = [[10, 10], [60, 10], [10, 60]]


@pytest.mark.parametrize(
    "written",
    ["plot.png", "..\\labels\\plot.png", "C:\\Users\\me\\plot.png", "/gone/plot.png", "PLOT.PNG", "plot.jpg",
     "old name.png", "", "file:///gone/plot.png", "/vsizip/plot.png", "x" * 400 + "/plot.png"],
    ids=lambda written: written[:30],
)  # fmt: skip
def test_the_picture_is_found_despite_a_stale_path(tmp_path, written):
    (labels,) = read_labels(labelme(tmp_path / "labels/plot.json", [square("a", 0, 0)], imagePath=written))
    assert labels.picture.path.samefile(tmp_path / "labels/plot.png")


def test_pictures_may_be_in_a_folder_of_their_own(tmp_path):
    labelme(tmp_path / "labels/plot.json", [square("a", 0, 0)], picture=False)
    picture = photo(tmp_path / "elsewhere/plot.png")
    assert read_labels(tmp_path / "labels", image=picture.parent)[0].picture.path == picture


def test_labels_without_their_picture_can_be_read_but_not_trained_on(tmp_path):
    (labels,) = read_labels(labelme(tmp_path / "plot.json", [square("a", 0, 0)], picture=False))
    assert labels.grid.shape == (HEIGHT, WIDTH)
    with pytest.raises(LabelError, match=r"plot\.json.*'plot' was not found.*--image"):
        labels.require_picture()


def test_a_folders_labels_are_not_put_on_a_picture_of_another_name(tmp_path):
    labelme(tmp_path / "labels/june.json", [square("a", 0, 0)], picture=False)
    assert read_labels(tmp_path / "labels", image=photo(tmp_path / "august.png"))[0].picture is None


def test_an_embedded_picture_wins_over_a_namesake_but_not_over_its_own_georeferenced_file(tmp_path):
    mosaic(tmp_path / "plot.tif")
    for embedded, has_crs in ((texture(), True), (texture() + 100, False)):
        file = labelme(
            tmp_path / "plot.json", [], picture=False, imagePath="plot.tif", imageData=encoded(embedded)
        )
        (labels,) = read_labels(file)
        np.testing.assert_array_equal(np.dstack(list(labels.picture.read().rgb)), embedded)
        assert (labels.name, labels.grid.crs is not None) == ("plot", has_crs)


def test_an_embedded_picture_wins_over_the_same_place_on_another_date(tmp_path):
    mosaic(tmp_path / "plot.tif")
    in_bloom = texture()
    in_bloom[10:30, 10:30] = (230, 70, 190)
    file = labelme(tmp_path / "plot.json", [square("a", 10, 10)], picture=False, imageData=encoded(in_bloom))
    assert read_labels(file)[0].picture.read().rgb[:, 20, 20].tolist() == [230, 70, 190]


def test_a_georeferenced_picture_that_labelme_turns_is_refused(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.fromarray(texture()).save(tmp_path / "plot.jpg", exif=exif)
    text_file(tmp_path / "plot.jgw", "0.02", "0", "0", "-0.02", "434000", "3774000")
    with pytest.raises(LabelError, match="orientation tag"):
        read_labels(labelme(tmp_path / "plot.json", [square("a", 10, 10)], picture=False))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_an_embedded_picture_is_not_turned_by_its_exif(tmp_path, kind):
    pixels, exif, stored = texture(), Image.Exif(), io.BytesIO()
    pixels[10:30, 10:30], exif[ExifTags.Base.Orientation] = 220, 3
    Image.fromarray(pixels).save(stored, kind, exif=exif)
    data = base64.b64encode(stored.getvalue()).decode()
    (labels,) = read_labels(
        labelme(tmp_path / "plot.json", [square("a", 10, 10)], picture=False, imageData=data)
    )
    assert labels.picture.read().rgb[:, labels.rasterise() == 1].mean() > 200


def test_old_and_foreign_spellings_of_a_box_agree(tmp_path):
    corners = [[10, 20], [49, 20], [49, 39], [10, 39]]
    boxes = [shape("a", corners, kind) for kind in ("rectangle", "rotation", "oriented_rectangle")]
    for each in [*boxes, shape("a", [corners[1], corners[3]], "rectangle")]:
        (labels,) = read_labels(labelme(tmp_path / "plot.json", [each]))
        unknown = labels.rasterise() == 255
        assert unknown[20:40, 10:50].sum() == unknown.sum() == 800
        assert marks(labels) == [("a", 29.5, 29.5, 39, 19)]
    for each in (shape("a", corners, None), {"label": "a", "points": corners}):
        (labels,) = read_labels(labelme(tmp_path / "plot.json", [each]))
        assert labels.rasterise()[20:40, 10:50].sum() == labels.rasterise().sum() == 800


def test_slips_are_left_out_with_a_warning(tmp_path, caplog):
    shapes = [square("a", 0, 0), shape("a", [[5, 5], [9, 9]]), square("a", 900, 0)]
    assert len(read_labels(labelme(tmp_path / "plot.json", shapes))[0].plants) == 1
    assert "shape 2 (a) has too few points" in caplog.text
    assert "1 of 2 shapes cover no pixel" in caplog.text


@pytest.mark.parametrize(
    ("shapes", "more", "message"),
    [
        ([square("a", 900, 900)], {}, "none of its 1 shapes covers a pixel"),
        (
            [square("a", 0, 0)],
            {"imageWidth": 200, "imageHeight": 300},
            "200 x 300 pixels, but .* is 300 x 200",
        ),
        ([square(" ", 0, 0)], {}, "shape 1: it has no label"),
        ([shape("a", TRIANGLE, "cuboid")], {}, "'cuboid' marks no pixels"),
        ([shape("a", [[1, 2], [3], "x"])], {}, "not pairs of numbers"),
        ([shape("a", [[1, 2], [3, None], [4, 4]])], {}, "a coordinate is missing"),
        ([shape("a", [[1, 2], [3, 1e30], [4, 4]])], {}, "beyond the limit"),
        ([shape("a", [[0, 0]] * 200_001)], {}, "200,001 vertices in one shape"),
        ([shape("a", [[0, 0], [5, 5]], "mask", mask="AAAA")], {}, "not a readable PNG"),
        (None, {}, "no list of shapes"),
        ([], {"imageData": "AAAA"}, "embedded picture can't be opened"),
        ([square(f"plant {number}", 0, 0) for number in range(255)], {}, "255 species, over the limit"),
    ],
)
def test_bad_json_is_refused_with_its_cause(tmp_path, shapes, more, message):
    with pytest.raises(LabelError, match=message):
        read_labels(labelme(tmp_path / "plot.json", shapes, **more))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cut.json", '{"shapes": [{"lab', "not valid JSON"),
        ("empty.json", "", "is empty"),
        ("deep.json", "[" * 200_000, "nested"),
        ("long.json", "[]" * 10_000_001, "over 10,000,000 vertices"),
        ("coco.json", '{"annotations": []}', "holds no labels"),
        ("cut.xml", "<annotation><object>", "not valid XML"),
        ("deep.xml", "<annotation>" + "<a>" * 200_000, "nested more than"),
        ("entity.xml", '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>', "entities"),
        (
            "voc.xml",
            "<annotation><object><name>a</name><bndbox/></object></annotation>",
            "not pairs of numbers",
        ),
        ("odd.xml", "<annotation><object><name>a</name></object></annotation>", "no polygon, box or mask"),
        (
            "lost.xml",
            "<annotation><object><name>a</name><segm><mask>m.png</mask></segm></object></annotation>",
            "m.png",
        ),
    ],
    ids=lambda value: value[:12],
)
def test_a_broken_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(LabelError, match=f"{name}.*{message}"):
        read_labels(tmp_path / name)


def test_files_and_masks_past_the_limits_are_refused(tmp_path, monkeypatch):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(300_000_000)
    with pytest.raises(LabelError, match="300 MB, over the limit"):
        read_labels(tmp_path / "huge.json")
    monkeypatch.setattr(drawn, "MAX_MASK_PX", 99)
    mask = shape("a", [[0, 0], [9, 9]], "mask", mask=encoded(np.ones((10, 10), np.uint8)))
    with pytest.raises(LabelError, match="mask is over the limit"):
        read_labels(labelme(tmp_path / "plot.json", [mask]))


def test_a_picture_without_colour_is_refused(tmp_path):
    file = labelme(tmp_path / "plot.json", [square("a", 0, 0)], picture=False)
    Image.fromarray(texture()[..., 0]).save(tmp_path / "plot.png")
    with pytest.raises(ImageError, match=r"plot\.png"):
        read_labels(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_in_any_usual_encoding(tmp_path, encoding):
    file = labelme(tmp_path / "plot.json", [square("Bärenklau", 0, 0)])
    file.write_text(json.dumps(json.loads(file.read_text()), ensure_ascii=False), encoding=encoding)
    assert read_labels(file).classes == ("ground", "Bärenklau")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-2"])
def test_xml_in_the_encoding_that_it_declares(tmp_path, encoding):
    file = xml(tmp_path / "plot.xml", polygon("łubin", TRIANGLE))
    file.write_text(f'<?xml version="1.0" encoding="{encoding}"?>{file.read_text("utf-8")}', encoding)
    assert read_labels(file).classes == ("ground", "łubin")


def test_a_folder_gives_its_labels_and_skips_other_files(tmp_path, caplog):
    labelme(tmp_path / "one.json", [square("a", 0, 0)])
    layer([shapely.Point(5, 5)], species=["b"]).to_file(tmp_path / "plants.gpkg")
    photo(tmp_path / "nobody_labelled.png")
    text_file(tmp_path / "one.summary.json", "{}")
    text_file(tmp_path / "one.png.aux.xml", "<PAMDataset/>")
    text_file(tmp_path / "._one.json", "\0")
    labels = read_labels(tmp_path)
    assert ([each.name for each in labels], labels.classes) == (["one"], ("ground", "a"))
    assert "plants.gpkg is not read" in caplog.text and "nobody_labelled.png" in caplog.text
    assert "summary" not in caplog.text and "aux" not in caplog.text


def test_the_web_tools_tree_with_soft_masks_and_deleted_objects(tmp_path):
    photo(tmp_path / "Images/may/plot.png")
    soft = np.zeros((HEIGHT, WIDTH, 4), np.uint8)
    soft[98:122, 98:122] = (255, 0, 0, 40)
    soft[100:120, 100:120] = (0, 0, 0, 153)
    (tmp_path / "Masks/may").mkdir(parents=True)
    Image.fromarray(soft).save(tmp_path / "Masks/may/m.png")
    xml(
        tmp_path / "Annotations/may/plot.xml",
        polygon("gone", TRIANGLE, "<deleted>1</deleted>"),
        "<object><name>\na\n</name><segm><mask>m.png</mask></segm></object>",
        head="<folder>may</folder><imagesize><nrows/><ncols/></imagesize>",
    )
    (labels,) = read_labels(tmp_path)
    assert labels.picture.path.samefile(tmp_path / "Images/may/plot.png")
    assert labels.classes == ("ground", "a")
    assert labels.rasterise()[100:120, 100:120].sum() == labels.rasterise().sum() == 400


def test_cvats_parts_are_one_plant_and_its_boxes_turn(tmp_path):
    photo(tmp_path / "plot.png")
    box = [[100, 95], [180, 95], [180, 105], [100, 105]]
    file = xml(
        tmp_path / "plot.xml",
        polygon("a", TRIANGLE, "<id>0</id>"),
        polygon("a", np.add(TRIANGLE, 130), "<id>1</id><parts><ispartof>0</ispartof></parts>"),
        polygon("b", box, "<id>2</id><attributes>rotation=45.0</attributes>"),
    )
    (labels,) = read_labels(file)
    assert [plant.shapes for plant in labels.plants] == [(1, 2), (3,)]
    assert names(labels)[[120, 80, 100], [160, 160, 175]].tolist() == ["b", "ground", "ground"]


def test_xml_without_size_or_picture_takes_the_grid_given(tmp_path):
    file = xml(tmp_path / "plot.xml", polygon("a", TRIANGLE))
    assert read_on_grids(file, {"plot": Grid(500, 400), "other": Grid(9, 9)})[0].grid.shape == (400, 500)


def test_the_set_describes_itself_with_names_as_text(tmp_path):
    labels = read_labels(labelme(tmp_path / "plot.json", [square("<script>", 0, 0)]))
    assert labels.to_dict()["classes"]["<script>"] == {"pixels": 400, "plants": 1, "pictures": 1}
    assert "<script>" in str(labels) and "<script>" not in labels._repr_html_()
    assert read_labels(labels) is labels
