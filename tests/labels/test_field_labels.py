"""Crops, marked plants, transects and flight sheets."""

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image
from pyproj import Transformer
from rasterio import Affine

from forage import read_labels
from forage.errors import ForageError, LabelError
from tests.labels.scenes import (
    TRANSFORM,
    UTM,
    labelme,
    layer,
    marks,
    mosaic,
    names,
    photo,
    raster,
    square,
    text_file,
    texture,
)

TO_DEGREES = Transformer.from_crs(UTM, 4326, always_xy=True).transform


@pytest.fixture
def sheet(tmp_path):
    return lambda *lines: text_file(tmp_path / "sheet.csv", *lines)


def test_crops_label_their_heart_and_ground_crops_everything(tmp_path):
    photo(tmp_path / "Salvia_apiana/1.png", width=80, height=50)
    photo(tmp_path / "Salvia_apiana/more/2.jpg", width=30, height=30)
    photo(tmp_path / "no flower/1.png", width=40, height=40)
    labels = read_labels(tmp_path, unlabelled="ground")
    assert labels.classes == ("ground", "Salvia_apiana")
    plant, ground, _ = labels
    assert plant.cutout and not plant.complete and len(plant.plants) == 1
    assert plant.pixel_counts.tolist() == [0, pytest.approx(80 * 50 / 2, rel=0.02)]
    assert (ground.rasterise() == 0).all()


def test_a_split_is_not_taken_for_a_species(tmp_path):
    photo(tmp_path / "train/sage/1.png")
    with pytest.raises(LabelError, match="train is not a species"):
        read_labels(tmp_path)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("padding", [(0, 0, 0), (255, 255, 255), (114, 114, 114), (255, 0, 255)])
def test_a_crops_padding_is_no_data_and_unlabelled(tmp_path, padding, suffix):
    padded = np.full((120, 120, 3), padding, np.uint8)
    padded[21:81, 10:100] = texture(90, 60)
    (tmp_path / "a").mkdir()
    Image.fromarray(padded).save(tmp_path / f"a/1{suffix}", quality=90)
    (labels,) = read_labels(tmp_path)
    valid = labels.picture.read().valid
    assert valid.sum() == valid[21:81, 10:100].sum() >= (60 * 90 if suffix == ".png" else 2500)
    assert valid[labels.rasterise() == 1].all()


def test_a_box_is_one_mark_whichever_corners_are_given(sheet, image, caplog):
    rows = ['a,"100, 80","20, 20"', ",,", "b,,", 'b,"150,90",(210 30)']
    (labels,) = read_labels(sheet("Flower Species,Corner 1,Corner 2", *rows), image=image)
    assert marks(labels) == [("a", 60, 50, 80, 60), ("b", 180, 60, 60, 60)]
    assert labels.marks.numbers.tolist() == [2, 5]
    assert names(labels)[[50, 22, 150], [60, 22, 250]].tolist() == ["?", "?", "?"]
    assert "1 of 3 rows have no box or point" in caplog.text


def test_numbered_boxes_are_no_transect_and_none_is_ground(sheet, image):
    (labels,) = read_labels(sheet("box,species,x1,y1,x2,y2", "# 1,none,0,0,50,40"), image=image)
    assert labels.pixel_counts.tolist() == [2000]


def test_a_marked_point_in_any_frame(sheet, image):
    east, north = TRANSFORM @ (120, 70)
    longitude, latitude = TO_DEGREES(east, north)
    minutes = f"{int(-longitude)}° {-longitude % 1 * 60:.7f}' W"
    for lines in (
        ("species,column,row", "a,120,70"),
        ("species,x,y", "a,120,70"),
        ("species,x,y", f"a,{east},{north}"),
        ("species,Easting,Northing,EPSG", f"a,{east},{north},32611"),
        ("species,Easting,Northing,EPSG", f"a,{east},{north},32611.0"),
        ("species,lat,lon", f"a,{latitude},{longitude}"),
        ("species;Latitude;Longitude", f"a;{latitude};{minutes}".replace(".", ",")),
    ):
        (labels,) = read_labels(sheet(*lines), image=image)
        assert marks(labels)[0][1:] == pytest.approx((120, 70, 0, 0), abs=0.02)
    (labels,) = read_labels(pd.DataFrame({"species": ["a"], "lat": latitude, "lon": longitude}), image=image)
    assert marks(labels)[0][1:] == pytest.approx((120, 70, 0, 0), abs=0.02)


def test_a_sheet_of_several_mosaics_gives_each_only_its_own_rows(tmp_path, sheet, caplog):
    june, august = mosaic(tmp_path / "june.tif"), mosaic(tmp_path / "august.tif")
    file = sheet(
        "map name,species,x1,y1,x2,y2", "june,a,0,0,50,50", "August.tif,b,0,0,50,50", "JUNE,a,60,0,110,50"
    )
    assert [(each.picture.path, len(each.marks)) for each in read_labels(file)] == [(june, 2), (august, 1)]
    assert read_labels(file, image=august).classes == ("ground", "b")
    assert "rows for other mosaics (june, JUNE) are left out: 2" in caplog.text
    with pytest.raises(LabelError, match="none for may"):
        read_labels(file, image=mosaic(tmp_path / "may.tif"))


def test_mosaics_of_one_name_are_told_apart_by_their_folders(tmp_path, sheet):
    file = sheet("mosaic,species,x,y", "june/o.tif,a,9,9", "august\\o.tif,b,9,9")
    with pytest.raises(LabelError, match="unclear which are for o"):
        read_labels(file, image=mosaic(tmp_path / "o.tif"))
    mosaic(tmp_path / "june/o.tif", seed=1)
    assert read_labels(file, image=mosaic(tmp_path / "august/o.tif", seed=2)).classes == ("ground", "b")


def test_a_seasons_sheet_gives_a_flight_only_the_rows_of_its_week(sheet, image):
    file = sheet("date,species,x,y", "2024-06-03,a,9,9", "2024-08-03,b,90,9")
    assert read_labels(file, image=image, date="2024-08-01").classes == ("ground", "b")
    for date, message in ((None, "Give --date"), ("2024-07-01", "never within 7 days")):
        with pytest.raises(LabelError, match=message):
            read_labels(file, image=image, date=date)


def test_a_layers_dates_are_heeded_when_their_order_is_unclear(image):
    def read(heading, *dates, flown=None):
        plants = layer([shapely.Point(9, 9), shapely.Point(90, 9)], species="a", **{heading: dates})
        return read_labels(plants, image=image, unlabelled="ground", date=flown)

    with pytest.raises(LabelError, match="'03/06/2024' could be day/month or month/day"):
        read("date", "03/06/2024", "05/08/2024")
    with pytest.raises(LabelError, match="could be day/month"):
        read("flight date", "03/06/2024", "03/06/2024", flown="2024-08-05")
    assert read("date", "03/06/2024 10:15", "03/06/2024 10:20")
    assert read("flight date", "03/06/2024", "03/06/2024", flown="2024-06-03")


# On the mosaic a metre is 50 pixels. The line runs 5 m east, so its left is up.
LINE = "transect,start x,start y,end x,end y,step,side,species"


def test_empty_transect_boxes_are_ground_and_flowering_ones_only_presence(sheet, image):
    rows = [
        "T1,25,100,275,100,1,L,none",
        "T1,,,,,2,R,sage; poppy",
        "T1,,,,,2,right,Sage",
        "T1,,,,,3,L,",
        "T1,,,,,5,both,NOFL",
    ]
    labels = read_labels(sheet(LINE, *rows), image=image, unlabelled="ground")
    expected = np.full((200, 300), 255)
    expected[50:100, 25:75] = expected[50:150, 225:275] = 0
    np.testing.assert_array_equal(labels[0].rasterise(), expected)
    (box,) = labels[0].presence
    assert (box.name, box.species, box.window.flatten()) == (
        "T1 2 right",
        ("sage", "poppy"),
        (75, 100, 50, 50),
    )
    assert box.mask().all() and labels.classes == ("ground",)


def test_an_empty_cell_is_no_flowers_where_the_sheet_never_says_none(sheet, image):
    file = sheet("start,end,metre,species", '"25, 100","275, 100",0,', ",,1,sage")
    assert read_labels(file, image=image)[0].pixel_counts.tolist() == [50 * 100]


@pytest.mark.parametrize("missing", ["NA", "n/a", "NaN", "-", "#N/A", ";"])
def test_a_missing_species_is_unknown_and_never_ground(sheet, image, missing):
    file = sheet(LINE, "T,25,100,275,100,1,L,sage", f"T,,,,,2,L,{missing}", "T,,,,,3,L,")
    (labels,) = read_labels(file, image=image)
    assert names(labels)[75, [50, 100, 150]].tolist() == ["?", "?", "ground"]
    assert [box.species for box in labels.presence] == [("sage",)]
    # pandas reads NA and an empty cell alike.
    assert names(read_labels(pd.read_csv(file), image=image)[0])[75, [100, 150]].tolist() == ["?", "?"]


def test_transect_boxes_are_true_metres_on_a_mosaic_in_degrees(tmp_path, sheet):
    image = raster(tmp_path / "ortho.tif", texture(), Affine(3e-7, 0, 10, 0, -3e-7, 60), "EPSG:4326")
    file = sheet(
        "start lat,start lon,end lat,end lon,box,side,species",
        "59.99998,10.00002,59.99996,10.00007,2,left,none",
    )
    (labels,) = read_labels(file, image=image)
    assert labels.pixel_counts[0] * labels.grid.pixel_area_m2 == pytest.approx(1, rel=0.02)


def test_a_flowering_box_is_not_ground_even_on_a_complete_picture(tmp_path, sheet, image):
    drawn = labelme(tmp_path / "d.json", [square("sage", 30, 60)], picture=False, imagePath="ortho.tif")
    (labels,) = read_labels([drawn, sheet(LINE, "T,25,100,275,100,1,L,sage")], image=image)
    assert names(labels)[[65, 95, 150], 35].tolist() == ["sage", "?", "ground"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["species,x1,y1,x2,y2", "a,1,2,30,"], "row 2: the box lacks a corner"),
        (["species,x1,y1,x2,y2", ",1,2,30,40"], "row 2: .*no species"),
        (["species,lat,lon", "a,-117.7,34.1"], "row 2: .*not a latitude"),
        (["species,x,y", "a,117.71,34.11"], "could be pixels or map coordinates"),
        (["species,notes", "a,big"], "has no coordinates"),
        (["plant,x,y", "a,1,2"], "no column 'species'"),
        (["species,lat,lon", "a,34.1,(117.7)"], "not a longitude"),
        ([LINE, "T,25,100,275,100,1,L,"], "hasn't been filled in"),
        ([LINE, "T,25,100,275,100,6,L,none"], "box 6 is past the end of a line 5.0 m long"),
        ([LINE, "T,25,100,275,100,1,L,none", "T,26,100,275,100,2,L,none"], "row 3: .*more than one start"),
        ([LINE, "T,25,100,275,100,1,north,none"], "not a side"),
        ([LINE.replace("step", "metre"), "T,25,100,275,100,2,L,none"], "near edge or its far edge"),
    ],
)
def test_unclear_sheets_are_refused(sheet, image, lines, message):
    with pytest.raises(ForageError, match=message):
        read_labels(sheet(*lines), image=image)


def test_transects_on_a_plain_photo_need_its_ground_size(tmp_path, sheet):
    file, image = sheet(LINE, "T,25,100,275,100,1,L,none"), photo(tmp_path / "plot.png")
    with pytest.raises(LabelError, match="--gsd-cm"):
        read_labels(file, image=image)
    assert names(read_labels(file, image=image, gsd_cm=2)[0])[[75, 125], 50].tolist() == ["ground", "?"]


def test_a_flight_sheet_gives_each_mosaic_its_own_labels_site_and_date(tmp_path, sheet):
    for seed, month in enumerate(("june", "july", "august")):
        mosaic(tmp_path / month / "odm_orthophoto.tif", seed=seed)
    layer([shapely.box(0, 0, 20, 20), shapely.box(50, 0, 70, 20)], species=["a", "ground"]).to_file(
        tmp_path / "june.gpkg"
    )
    labelme(tmp_path / "july/l.json", [square("a", 0, 0)], picture=False, imagePath="odm_orthophoto.tif")
    header = "mosaic,site,date,labels,group"
    rows = [
        "june/odm_orthophoto.tif,Hill,2024-06-01,june.gpkg,g",
        "july\\odm_orthophoto.tif,hill,2024-07-01,july/l.json,",
    ]
    labels = read_labels(sheet(header, *rows, "august/odm_orthophoto.tif,Hill,2024-08-01,,"))
    assert [(each.picture.path.parent.name, each.site, each.date, each.group) for each in labels] == [
        ("june", "Hill", "2024-06-01", "g"),
        ("july", "Hill", "2024-07-01", None),
    ]
    table = pd.DataFrame({"mosaic": [tmp_path / "june/odm_orthophoto.tif"], "labels": tmp_path / "june.gpkg"})
    assert read_labels(table)[0].pixel_counts.tolist() == [400, 400]
    with pytest.raises(LabelError, match=r"drawn on .*july.*one flight only"):
        read_labels(sheet(header, "august/odm_orthophoto.tif,Hill,2024-08-01,july/l.json,"))


def test_a_date_comes_only_from_the_user(tmp_path):
    file = labelme(tmp_path / "2024-06-01.json", [square("a", 0, 0)])
    assert read_labels(file)[0].date is None
    (labels,) = read_labels(file, site="Hill", date="3 June 2024")
    assert (labels.site, labels.date) == ("Hill", "2024-06-03")


def test_a_folder_that_serves_two_flights_has_one_rule_for_blanks(tmp_path, sheet):
    for seed, (month, more) in enumerate({"june": [square("ground", 50, 0)], "july": []}.items()):
        mosaic(tmp_path / f"drawn/{month}.tif", seed=seed)
        labelme(tmp_path / f"drawn/{month}.json", [square("a", 0, 0), *more], picture=False)
    labels = read_labels(sheet("mosaic,labels", "drawn/june.tif,drawn", "drawn/july.tif,drawn"))
    assert [each.pixel_counts.tolist() for each in labels] == [[400, 400], [0, 400]]


def test_boxes_headed_filename_and_label_are_no_flight_sheet(image, sheet):
    labels = read_labels(sheet("filename,label,xmin,ymin,xmax,ymax", "ortho.tif,a,0,0,40,40"), image=image)
    assert len(labels[0].marks) == 1
