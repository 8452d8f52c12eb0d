"""COCO, YOLO, Pascal VOC and Cell Counter, in the folders that their tools export."""

import json
from itertools import groupby

import numpy as np
import pytest
from PIL import Image

from forage import compare, read_labels
from forage.errors import LabelError
from forage.raster.reader import open_picture
from forage.raster.writer import write_raster
from tests.labels.scenes import HEIGHT, WIDTH, cell_counter, coco, marks, names, photo, text_file, voc

BOX = ("a", 45, 30, 30, 20)
YOLO_BOX = "0 0.15 0.15 0.1 0.1"
COCO_BOX = {"bbox": [30, 20, 30, 20], "segmentation": []}
TRIANGLE = np.array([[30, 20], [150, 20], [30, 100]])


def export(folder, layout):
    """One box on the picture plot.png, and another picture in a held-out split."""
    for seed, (split, name) in enumerate((("train", "plot"), ("valid", "other"))):
        picture, labels = (folder / part.format(split=split, name=name) for part in layout)
        photo(picture, seed=seed)
        if labels.suffix == ".json":
            coco(labels, {picture.name: [COCO_BOX]})
        elif labels.suffix == ".xml":
            voc(labels, ("a", 30, 20, 60, 40), filename=picture.name)
        else:
            text_file(labels, YOLO_BOX)
            text_file(
                folder / "data.yaml", "train: /gone/train/images", "val: /gone/valid/images", "names: [a, b]"
            )
        text_file(folder / f"ImageSets/Main/{split}.txt", name)
    return folder


@pytest.mark.parametrize(
    "layout",
    [
        ("{split}/{name}.png", "{split}/_annotations.coco.json"),
        ("images/{split}/{name}.png", "annotations/instances_{split}.json"),
        ("{split}2017/{name}.png", "annotations/instances_{split}2017.json"),
        ("{split}/images/{name}.png", "{split}/labels/{name}.txt"),
        ("images/{split}/june/{name}.png", "labels/{split}/june/{name}.txt"),
        ("obj_{split}_data/{name}.png", "obj_{split}_data/{name}.txt"),
        ("{split}/{name}.png", "{split}/{name}.xml"),
        ("JPEGImages/{name}.png", "Annotations/{name}.xml"),
    ],
    ids=lambda layout: layout[1],
)
def test_an_export_is_trained_on_without_its_held_out_split_and_scored_with_it(tmp_path, layout, caplog):
    folder = export(tmp_path / "export", layout)
    (labels,) = read_labels(folder)
    assert (labels.picture.name, labels.complete, marks(labels)) == ("plot", True, [BOX])
    assert len(caplog.records) == 2 and "set aside for testing are left out" in caplog.text

    held_out = open_picture(next(folder.rglob("other.png")))
    mapped = tmp_path / "other.species.tif"
    write_raster(
        mapped, np.zeros((HEIGHT, WIDTH), "u1"), held_out.grid, tags={"CLASS_NAMES": '["ground", "a"]'}
    )
    # The box of the other picture would be scored if that were taken for the map's.
    (scored,) = compare(mapped, folder, None).tallies
    assert all("valid" in file or "other" in file for file in scored.reference_files)


def test_a_split_that_is_named_too_is_used_without_a_warning(tmp_path, caplog):
    folder = export(tmp_path, ("{split}/{name}.png", "{split}/{name}.xml"))
    assert len(read_labels([folder, folder / "valid"])) == 2
    assert "left out" not in caplog.text


def test_a_folder_with_nothing_but_a_test_split_is_used_and_says_so(tmp_path, caplog):
    photo(tmp_path / "test/plot.png")
    voc(tmp_path / "test/plot.xml", ("a", 30, 20, 60, 40))
    assert marks(read_labels(tmp_path)[0]) == [BOX]
    assert "only labels that were set aside for testing" in caplog.text


def test_roboflows_augmented_copies_are_one_validation_group(tmp_path):
    for seed, stem in enumerate(("a_jpg.rf." + "0" * 32, "a_jpg.rf." + "f" * 32, "b")):
        photo(tmp_path / f"{stem}.png", seed=seed)
        text_file(tmp_path / f"{stem}.txt", YOLO_BOX)
    assert [labels.group for labels in read_labels(tmp_path)] == ["a_jpg", "a_jpg", None]


def runs_of(mask):
    values = mask.T.ravel().tolist()
    return [0] * values[0] + [len(list(run)) for _, run in groupby(values)]


def compressed(runs):
    """As the COCO format's description has it."""
    text = ""
    for index, run in enumerate(runs):
        value = run - runs[index - 2] if index > 2 else run
        while True:
            value, bits = divmod(value, 32)
            is_last = value == (-1 if bits >= 16 else 0)
            text += chr(48 + bits + (0 if is_last else 32))
            if is_last:
                break
    return text


@pytest.mark.parametrize("pack", [list, compressed])
@pytest.mark.parametrize("part", [np.s_[:, :], np.s_[30:90, 100:170]])
def test_coco_run_lengths_give_their_mask(tmp_path, pack, part):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[part] = np.random.default_rng(0).random((HEIGHT, WIDTH))[part] < 0.97
    encoded = {"segmentation": {"size": [HEIGHT, WIDTH], "counts": pack(runs_of(mask))}}
    file = coco(tmp_path / "c.json", {"plot.png": [encoded], "crowd.png": [encoded | {"iscrowd": 1}]})
    single, crowd = read_labels(file)
    for labels in (single, crowd):
        np.testing.assert_array_equal(labels.rasterise(), mask)
    assert (len(single.outlines_as_marks), len(crowd.outlines_as_marks)) == (1, 0)
    np.testing.assert_array_equal(crowd.searched(crowd.grid.whole), ~mask)


def test_a_polygon_covers_the_same_pixels_in_each_format(tmp_path):
    photo(tmp_path / "plot.png")
    text_file(tmp_path / "classes.txt", "a")
    corners = "".join(f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in enumerate(TRIANGLE, 1))
    x, y = np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5)
    for file in (
        coco(tmp_path / "c.json", {"plot.png": [COCO_BOX | {"segmentation": [TRIANGLE.ravel().tolist()]}]}),
        text_file(tmp_path / "plot.txt", " ".join(map(str, [0, *(TRIANGLE / (WIDTH, HEIGHT)).ravel()]))),
        voc(tmp_path / "plot.xml", ("a", 30, 20, 150, 100, f"<polygon>{corners}</polygon>")),
    ):
        (labels,) = read_labels(file)
        np.testing.assert_array_equal(labels.rasterise(), (x > 30) & (y > 20) & (2 * x + 3 * y < 360))


def test_boxes_that_were_exported_as_polygons_are_boxes(tmp_path):
    rings = [[x, 10, x + 8, 10, x + 8, 20, x, 20] for x in range(0, 300, 12)]
    (labels,) = read_labels(
        coco(tmp_path / "c.json", {"plot.png": [{"segmentation": [ring]} for ring in rings]})
    )
    assert marks(labels) == [("a", x + 4, 15, 8, 10) for x in range(0, 300, 12)]


def test_coco_pictures_that_are_gone_are_named_and_one_can_be_picked(tmp_path, caplog):
    empty = photo(tmp_path / "empty.png", seed=1)
    photo(tmp_path / "plot.png")
    file = coco(tmp_path / "c.json", {"plot.png": [COCO_BOX], "gone.png": [COCO_BOX], "empty.png": []})
    assert [(labels.name, len(labels.marks)) for labels in read_labels(file)] == [("plot", 1), ("empty", 0)]
    assert "weren't found are left out (1): gone.png" in caplog.text
    assert [labels.name for labels in read_labels(file, image=empty)] == ["empty"]


@pytest.mark.parametrize(
    ("pictures", "message"),
    [
        ({"plot.png": [{"bbox": [1, 2, 3]}]}, "annotation 1: its coordinates are not pairs"),
        ({"plot.png": [{"category_id": 9, **COCO_BOX}]}, "name its category"),
        ({"plot.png": [{"segmentation": {"size": [HEIGHT, WIDTH], "counts": [5, 5]}}]}, "don't add up"),
        ({"plot.png": [{"segmentation": {"size": [WIDTH, HEIGHT], "counts": [60_000]}}]}, "picture's size"),
        ({"june/plot.png": [], "july/plot.png": []}, "lists june/plot.png and july/plot.png, but only"),
    ],
)
def test_bad_coco_is_refused(tmp_path, pictures, message):
    photo(tmp_path / "plot.png")
    with pytest.raises(LabelError, match=message):
        read_labels(coco(tmp_path / "c.json", pictures))


@pytest.mark.parametrize(
    ("file", "lines", "expected"),
    [
        ("data.yaml", ["names:", "  0: no", "  1: b"], "no"),
        ("dataset.yml", ["names:", "- a"], "a"),
        ("obj.NAMES", ["a", "b"], "a"),
        ("labels/classes.txt", ["a"], "a"),
        ("notes.md", [], "0"),
    ],
)
def test_yolos_names(tmp_path, file, lines, expected):
    photo(tmp_path / "images/plot.png")
    photo(tmp_path / "images/test_1.png", seed=1)
    text_file(tmp_path / "labels/plot.txt", YOLO_BOX, "")
    (tmp_path / "labels/test_1.txt").touch()
    text_file(tmp_path / file, *lines)
    plot, bare = read_labels(tmp_path)
    assert marks(plot) == [(expected, *BOX[1:])] and not bare.rasterise().any()
    assert (
        len(read_labels([tmp_path / "labels/test_1.txt", tmp_path / "labels/plot.txt"], unlabelled="ground"))
        == 2
    )


def test_yolos_own_splits_key_points_and_predictions(tmp_path):
    for seed, (split, line) in enumerate({"spring": f"{YOLO_BOX} 0.1 0.1 2", "autumn": YOLO_BOX}.items()):
        photo(tmp_path / f"images/{split}/plot.png", seed=seed)
        text_file(tmp_path / f"labels/{split}/plot.txt", line)
    lines = ["train: images/spring", "val: images/autumn", "names: [a]"]
    (labels,) = read_labels(text_file(tmp_path / "data.yaml", *lines, "kpt_shape: [1, 3]"))
    assert (labels.picture.path.parent.name, marks(labels), labels.drafted) == ("spring", [BOX], False)
    text_file(tmp_path / "data.yaml", *lines)
    (labels,) = read_labels(text_file(tmp_path / "labels/autumn/plot.txt", f"{YOLO_BOX} 0.93"))
    assert (marks(labels), labels.drafted) == ([BOX], True)


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("plot", "1 0.5 0.5 0.1 0.1", "line 2: its class is 1, which the export's 1 names"),
        ("plot", "0 45 30 30 20", "line 2: its numbers are not shares"),
        ("plot", "0 0.5 0.5", "line 2: it has too few numbers"),
        ("gone", YOLO_BOX, "'gone' was not found"),
    ],
)
def test_bad_yolo_is_refused(tmp_path, name, line, message):
    photo(tmp_path / "plot.png")
    text_file(tmp_path / "classes.txt", "a")
    with pytest.raises(LabelError, match=message):
        read_labels(text_file(tmp_path / f"{name}.txt", YOLO_BOX, line))


def test_a_difficult_voc_object_counts_neither_way(tmp_path):
    objects = (
        ("a", 30, 20, 60, 40, "<difficult>0</difficult>"),
        ("a", 90, 90, 120, 120, "<difficult>1</difficult>"),
    )
    (labels,) = read_labels(voc(tmp_path / "plot.xml", *objects))
    assert marks(labels) == [BOX] and not labels.searched(labels.grid.whole)[100, 100]


def test_cell_counters_go_by_their_names_or_numbers(tmp_path):
    photo(tmp_path / "plot.png")
    file = cell_counter(
        tmp_path / "CellCounter_plot.xml", {"Type 1": [(5, 6)], "sage": [(50, 60)], "Type 3": []}
    )
    assert marks(read_labels(tmp_path)[0]) == [("1", 5, 6, 0, 0), ("sage", 50, 60, 0, 0)]
    table = text_file(tmp_path / "species.csv", "code,species", "1,poppy")
    assert read_labels(file, species=table).classes == ("ground", "poppy", "sage")


@pytest.mark.parametrize("mode", ["P", "RGB"])
def test_masks_in_vocs_layout_are_no_crops(tmp_path, mode):
    codes = np.zeros((HEIGHT, WIDTH), np.uint8)
    codes[10:60, 10:60] = 1
    mask = Image.fromarray(codes).convert("P")
    mask.putpalette([0, 0, 0, 0, 0, 255])
    photo(tmp_path / "JPEGImages/june/plot.jpg")
    for folder in ("SegmentationClass/june", "SegmentationObject/june"):
        (tmp_path / folder).mkdir(parents=True)
        mask.convert(mode).save(tmp_path / folder / "plot.png")
    text_file(
        tmp_path / "labelmap.txt", "# label:color_rgb:parts:actions", "a:0,0,255::", "background:0,0,0::"
    )
    (labels,) = read_labels(tmp_path)
    assert labels.picture.path.suffix == ".jpg"
    np.testing.assert_array_equal(names(labels), np.where(codes, "a", "ground"))
    voc(tmp_path / "Annotations/june/plot.xml", filename="june/plot.jpg")
    with pytest.raises(LabelError, match=r"both label files.*and masks"):
        read_labels(tmp_path)


def test_real_exports(shared):
    formats = shared / "formats"
    listed = json.loads((formats / "coco/roboflow/_annotations.coco.json").read_text())
    boxes = {
        image["file_name"]: [
            each["bbox"] for each in listed["annotations"] if each["image_id"] == image["id"]
        ]
        for image in listed["images"]
    }
    beans = read_labels(formats / "coco/roboflow")
    assert (len(beans), beans.classes) == (4, ("ground", "0"))
    for labels in beans:
        expected = {("0", x + w / 2, y + h / 2, w, h) for x, y, w, h in boxes[labels.picture.path.name]}
        assert set(marks(labels)) == expected

    assert read_labels(formats / "yolo/roboflow").mark_counts() == {"daisy": 2, "rose": 1, "sunflower": 1}
    for labels in read_labels(formats / "pascal-voc"):
        assert len(labels.marks) == (formats / f"pascal-voc/{labels.name}.xml").read_text().count("<bndbox>")
    (clicks,) = read_labels(formats / "cell-counter")
    assert len(clicks.marks) == (formats / "cell-counter/CellCounter_1.xml").read_text().count("<Marker>")
    assert ("1", 305, 83, 0, 0) in marks(clicks) and clicks.picture
