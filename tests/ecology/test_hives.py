import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.integrate import dblquad, quad

import forage
from forage import ForageError
from tests.ecology.scenes import CRSS, EAST, NORTH, box, column, disc, layer, paint_map, point, write_tiff


def summarize(*maps, hives, **options):
    return forage.summarize(maps, None, hives=hives, **options)


@pytest.mark.parametrize("crs", CRSS.values(), ids=CRSS)
def test_rings_and_weights_across_seams(tmp_path, crs):
    salvia, acmispon, flown = disc(50, 50, 12), box(10, 20, 30, 60), box(0, 0, 70, 70)
    path = paint_map(
        tmp_path / "a.species.tif", [(salvia, 1), (acmispon, 2)], (0, 0, 70, 70), crs, gsd_m=0.05
    )

    summary = summarize(path, hives=layer([point(50, 50)]), radius_m=[5, 25, 80], alpha_m=15)

    rings = [disc(50, 50, 5), disc(50, 50, 25) - disc(50, 50, 5), disc(50, 50, 80) - disc(50, 50, 25)]
    for species, shape in (("Salvia", salvia), ("Acmispon", acmispon)):
        expected = [(ring & shape).area for ring in rings]
        assert column(summary.rings, "area_m2", species=species) == pytest.approx(expected, rel=0.005)
    surveyed = [100 * (ring & flown).area / ring.area for ring in rings]
    assert column(summary.rings, "surveyed_percent", species="Salvia") == pytest.approx(surveyed, rel=0.005)

    def over_disc(radius):
        return quad(lambda r: 2 * np.pi * r * np.exp(-r / 15), 0, radius)[0]

    def over_box(*limits):
        return dblquad(lambda y, x: np.exp(-np.hypot(x - 50, y - 50) / 15), *limits, epsrel=1e-4)[0]

    assert column(summary.hives, "area_m2") == pytest.approx([salvia.area, acmispon.area], rel=0.005)
    weighted = [over_disc(12), over_box(10, 30, 20, 60)]
    assert column(summary.hives, "weighted_area_m2") == pytest.approx(weighted, rel=0.005)
    share = 100 * over_box(0, 70, 0, 70) / over_disc(80)
    assert column(summary.hives, "weighted_surveyed_percent") == pytest.approx([share] * 2, rel=0.005)


@pytest.mark.parametrize("crs", ["degrees", "web mercator"])
def test_a_hive_kilometres_off_the_map(tmp_path, crs):
    path = paint_map(tmp_path / "a.species.tif", [(disc(30, 20, 10), 1)], crs=CRSS[crs], gsd_m=0.05)
    summary = summarize(path, hives=layer([point(1230, 1620)]), radius_m=[1000, 3000], alpha_m=1000)
    assert column(summary.rings, "area_m2", species="Salvia") == [None, pytest.approx(100 * np.pi, rel=0.005)]
    assert column(summary.rings, "surveyed_percent", species="Salvia")[0] == 0
    assert column(summary.hives, "weighted_area_m2")[0] == pytest.approx(100 * np.pi * np.exp(-2), rel=0.005)


def test_overlapping_maps_count_once_on_one_date_and_apart_on_two(tmp_path):
    bloom = disc(50, 20, 15)
    shared = {"shapes": [(bloom, 1)], "date": "2024-06-01"}
    west = paint_map(
        tmp_path / "west.species.tif", [(bloom, 1), (disc(50, 20, 4), 255)], site="W", date="2024-06-01"
    )
    east = paint_map(
        tmp_path / "east.species.tif", extent=(40, 0, 100, 40), crs=CRSS["degrees"], site="E", **shared
    )
    later = paint_map(tmp_path / "later.species.tif", [(bloom, 1)], date="2024-07-01")

    table = summarize(west, east, later, hives=layer([point(50, 20)]), radius_m=100).hives

    assert column(table, "map", species="Salvia") == ["west + east", "later"]
    expected = [bloom.area, (bloom & box(0, 0, 60, 40)).area]
    assert column(table, "area_m2", species="Salvia") == pytest.approx(expected, rel=0.005)
    assert column(table, "surveyed_m2", species="Salvia") == pytest.approx([4000, 2400], rel=0.005)


def test_every_form_of_a_hives_place_gives_the_same(tmp_path):
    path = paint_map(tmp_path / "a.species.tif", [(disc(30, 20, 10), 1)])
    hive = layer([point(22, 18)], name=["Oak"])
    hive.to_crs(4326).to_file(tmp_path / "hives.geojson")
    degrees = hive.to_crs(4326).geometry[0]
    sheets = {
        "gps.csv": f"Hive;Lat;Long\nOak;{degrees.y:.9f};{degrees.x:.9f}\n".replace(".", ","),
        "utm.csv": f"name,easting,northing\nOak,{EAST + 22},{NORTH - 18}\n",
        "xy.csv": f"id,x,y\nOak,{degrees.x},{degrees.y}\n",
        "pixels.csv": "colony,column,row\nOak,220,180\n",
    }
    for name, text in sheets.items():
        (tmp_path / name).write_text(text)
    expected = (disc(22, 18, 9) & disc(30, 20, 10)).area
    for source in (
        hive,
        tmp_path / "hives.geojson",
        pd.read_csv(tmp_path / "utm.csv"),
        *map(tmp_path.joinpath, sheets),
    ):
        table = summarize(path, hives=source, radius_m=9).hives
        assert column(table, "area_m2", hive="Oak", species="Salvia") == [pytest.approx(expected, rel=0.005)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hive,lat,lon\nA,9.0,59.98\n", "aren't swapped"),
        ("hive,lat,lon\nA,59.98,9\nB,,\n", "row 3: there are no coordinates"),
        ("hive,lat,lon\nA,59.98,9\nA,59.99,9\n", "two hives named 'A'"),
        ("hive,lat,lon\n", "no rows"),
    ],
)
def test_unfit_sheets_are_refused(tmp_path, text, message):
    (tmp_path / "hives.csv").write_text(text)
    with pytest.raises(ForageError, match=message):
        summarize(paint_map(tmp_path / "a.species.tif", []), hives=tmp_path / "hives.csv")


def test_a_hive_drawn_in_qgis_over_a_plain_photo_is_not_mirrored(tmp_path):
    codes = np.zeros((1, 200, 200), np.uint8)
    codes[0, 140:160, 90:110] = 1
    tags = {"CLASS_NAMES": '["ground", "Salvia"]', "GSD_M": 0.1}
    write_tiff(path := tmp_path / "a.species.tif", codes, None, None, tags)
    hives = gpd.GeoDataFrame(geometry=[shapely.Point(100, -150)])
    assert column(summarize(path, hives=hives, radius_m=[2, 50]).rings, "area_m2") == pytest.approx([4, 0])


def test_drawing_the_rings_leaves_their_table_as_it_was(tmp_path):
    path = paint_map(tmp_path / "a.species.tif", [])
    forage.summarize(path, tmp_path / "out", hives=layer([point(5, 5)], name=["Oak"]))
    assert set(pd.read_csv(tmp_path / "out/rings.csv")["hive"]) == {"Oak"}
