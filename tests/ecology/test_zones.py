import json

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely

import forage
from forage import ForageError
from tests.ecology.scenes import CRSS, EAST, NORTH, box, column, disc, layer, paint_map, point, write_map


def summarize(*maps, **options):
    return forage.summarize(maps, None, **options)


@pytest.mark.parametrize("crs", CRSS.values(), ids=CRSS)
def test_overlapping_plots_across_seams(tmp_path, crs):
    salvia, acmispon, hole = disc(50, 50, 12), disc(20, 20, 9), disc(20, 20, 3)
    shapes = [(salvia, 1), (acmispon, 2), (hole, 255)]
    path = paint_map(tmp_path / "a.species.tif", shapes, (0, 0, 70, 70), crs, gsd_m=0.05)
    quadrat = box(50.013, 50.021, 51.013, 51.021)
    plots = [shapely.affinity.rotate(box(15, 15, 55, 55), 20), disc(55, 52, 10) - disc(55, 52, 4), quadrat]
    plots.append(box(40, 40, 100, 60))

    table = summarize(path, zones=layer(plots).to_crs(4326)).zones

    for species, shape in (("Salvia", salvia), ("Acmispon", acmispon - hole)):
        expected = [(plot & shape).area for plot in plots]
        assert column(table, "area_m2", species=species) == pytest.approx(expected, rel=0.005)
    surveyed = [100 * ((plot & box(0, 0, 70, 70)) - hole).area / plot.area for plot in plots]
    assert column(table, "surveyed_percent", species="Salvia") == pytest.approx(surveyed, rel=0.005)
    assert table.crs == 4326 and len(table.geometry.unique()) == 4


def test_cover_classes_richness_and_diversity(tmp_path):
    path = paint_map(
        tmp_path / "a.species.tif", [(box(0, 0, 10, 3), 1), (box(0, 3, 10, 4), 2), (box(10, 0, 15, 1), 1)]
    )
    plots = layer([box(0, 0, 10, 10), box(10, 0, 20, 10), box(20, 0, 30, 10)], Plot=["A", "B", "C"])

    table = summarize(path, zones=plots).zones
    assert column(table, "zone", species="Salvia") == ["A", "B", "C"]
    assert column(table, "cover_percent", species="Salvia") == pytest.approx([30, 5, 0])
    assert column(table, "cover_class", species="Salvia") == ["3", "1", "0"]
    assert column(table, "richness", species="Salvia") == [2, 1, 0]
    shannon = -(0.75 * np.log(0.75) + 0.25 * np.log(0.25))
    assert column(table, "shannon", species="Salvia") == [pytest.approx(shannon), 0, None]

    own = summarize(
        path, zones=plots, breaks_percent=[0, 10, 90], cover_names=["none", "a little", "a lot", "full"]
    )
    assert column(own.zones, "all_cover_class", species="Salvia") == ["a lot", "a little", "none"]


def test_bloom_under_the_false_alarm_level_is_not_detected(tmp_path):
    shapes = [(box(0, 0, 2, 1), 1), (box(5, 5, 8, 6), 2)]
    rates = {"Salvia": 0.001, "Acmispon": 0.001}
    table = summarize(paint_map(tmp_path / "a.species.tif", shapes, false_alarms=rates)).maps
    assert column(table, "false_alarm_m2") == pytest.approx([2.4, 2.4])
    assert column(table, "area_m2") == pytest.approx([2, 3])
    assert column(table, "detected") == [False, True]
    assert (column(table, "richness"), column(table, "cover_class")) == ([1, 1], ["0", "1"])
    assert column(table, "basis") == ["unadjusted"] * 2


def test_without_a_false_alarm_rate_detection_is_unknown(tmp_path):
    table = summarize(paint_map(tmp_path / "a.species.tif", [(box(0, 0, 2, 1), 1)])).maps
    assert (column(table, "false_alarm_m2"), column(table, "detected")) == ([None, None], [None, False])


def test_an_unsurveyed_plot_is_unknown_not_empty(tmp_path, caplog):
    path = paint_map(tmp_path / "a.species.tif", [])
    table = summarize(path, zones=layer([box(0, 0, 5, 5), box(900, 0, 905, 5)], name=["in", "out"])).zones
    assert column(table, "area_m2", species="Salvia") == [0, None]
    assert column(table, "richness", species="Salvia") == [0, None]
    assert column(table, "surveyed_percent", zone="out") == [0, 0]
    assert "'out'" in caplog.text


@pytest.mark.parametrize(
    ("zones", "message"),
    [
        (layer([box(900, 0, 905, 5)]), "no zone reaches a mapped area"),
        (layer([box(0, 0, 5, 5), point(1, 1)]), "feature 2 is a Point"),
        (layer([]), "has no shapes"),
    ],
)
def test_unfit_zones_are_refused(tmp_path, zones, message):
    with pytest.raises(ForageError, match=message):
        forage.summarize(paint_map(tmp_path / "a.species.tif", []), tmp_path / "out", zones=zones)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("crs", ["utm", "degrees"])
def test_grid_cells_add_up_and_make_a_raster(tmp_path, crs):
    salvia = disc(31, 22, 9)
    path = paint_map(tmp_path / "a.species.tif", [(salvia, 1)], (3, 3, 57, 38), CRSS[crs], gsd_m=0.05)

    table = forage.summarize(path, tmp_path / "out", grid_m=10).grid

    cells = table[table["species"] == "Salvia"]
    assert list(cells["area_m2"]) == pytest.approx(list(cells.intersection(salvia).area), rel=0.005, abs=0.02)
    with rasterio.open(tmp_path / "out" / "cover.tif") as raster:
        assert raster.transform[:6] == (10, 0, EAST, 0, -10, NORTH)
        assert raster.descriptions == ("Salvia", "Acmispon")
        sampled = [bands[0] for bands in raster.sample(zip(cells["x"], cells["y"], strict=True))]
    assert sampled == pytest.approx(list(cells["cover_percent"]))


def test_too_fine_a_grid_is_refused(tmp_path):
    with pytest.raises(ForageError, match="24,000,000 cells"):
        summarize(paint_map(tmp_path / "a.species.tif", []), grid_m=0.01)


def test_photos_each_get_a_class_and_areas_in_pixels(tmp_path):
    for day, folder in enumerate(("june", "july"), 1):
        write_map(tmp_path / folder / "a.species.tif", [[1] * day + [0] * (10 - day)], crs=None)
    table = summarize(tmp_path).maps
    assert column(table, "map", species="Salvia") == ["july/a", "june/a"]
    assert column(table, "area_px", species="Salvia") == [2, 1]
    hanging_as_in_qgis = layer([shapely.box(1, -1, 4, 0)]).set_crs(None, allow_override=True)
    assert column(summarize(tmp_path, zones=hanging_as_in_qgis).zones, "area_px", species="Salvia") == [1, 0]


def test_names_stay_text_in_tables_and_figures(tmp_path, cli):
    names = ("ground", "=1+1", "<script>", r"$\x$")
    path = paint_map(tmp_path / "a.species.tif", [(box(0, 0, 2, 1), 1)], classes=names)
    layer([box(0, 0, 5, 5)], plot=["@SUM(A1)"]).to_file(tmp_path / "plots.gpkg")

    run = cli("summarize", path, "-o", tmp_path / "out", "--zones", tmp_path / "plots.gpkg", "--json")

    assert [row["species"] for row in json.loads(run.out)["zones"]] == list(names[1:])
    written = pd.read_csv(tmp_path / "out" / "zones.csv")
    assert list(written["species"]) == ["'=1+1", "<script>", r"$\x$"]
    assert set(written["zone"]) == {"'@SUM(A1)"}
    html = summarize(path)._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html


def test_a_summary_of_other_inputs_is_not_replaced_unasked(tmp_path):
    first, second = (paint_map(tmp_path / f"{name}.species.tif", []) for name in "ab")
    out = tmp_path / "out"
    forage.summarize(first, out)
    forage.summarize(first, out, zones=layer([box(0, 0, 5, 5)]))
    for other in ({"maps": second}, {"maps": first, "zones": layer([box(0, 0, 6, 6)])}):
        with pytest.raises(ForageError, match="results of other inputs"):
            forage.summarize(output=out, **other)
    forage.summarize(second, out, overwrite=True)
    assert {path.name for path in out.iterdir()} == {"maps.csv", "maps.png", "summary.json"}


def test_a_table_never_replaces_the_sheet_it_came_from(tmp_path):
    (hives := tmp_path / "hives.csv").write_text(text := f"x,y\n{EAST},{NORTH}\n")
    with pytest.raises(ForageError, match="is an input"):
        forage.summarize(paint_map(tmp_path / "a.species.tif", []), tmp_path, hives=hives, overwrite=True)
    assert hives.read_text() == text


def test_nor_the_table_of_an_earlier_summary_that_is_now_an_input(tmp_path):
    path, traits = paint_map(tmp_path / "a.species.tif", []), tmp_path / "out/traits.csv"
    (first := tmp_path / "first.csv").write_text(text := "species,flowers_per_m2\nSalvia,2\nLupinus,5\n")
    forage.summarize(path, traits.parent, traits=first)
    traits.write_text(text)
    with pytest.raises(ForageError, match="is an input"):
        forage.summarize(path, traits.parent, traits=traits, overwrite=True)
    assert traits.read_text() == text


@pytest.mark.parametrize(
    "options",
    [
        ["--grid-m", 0],
        ["--alpha-m", "nan"],
        ["--radius-m", "1,000"],
        ["--breaks-percent", "5,100"],
        ["--cover-names", "a,b"],
    ],
)
def test_senseless_options_are_wrong_usage(tmp_path, cli, options):
    run = cli("summarize", paint_map(tmp_path / "a.species.tif", []), "-o", tmp_path / "out", *options)
    assert run.code == 2 and options[0] in run.err


def test_a_map_without_any_imagery_is_unknown_throughout(tmp_path):
    path = write_map(tmp_path / "a.species.tif", np.full((20, 30), 255))
    summary = forage.summarize(path, tmp_path / "out", grid_m=1)
    assert column(summary.maps, "area_m2") == [None, None] and summary.grid.empty


def test_a_stated_pixel_size_gives_square_metres_and_a_grid(tmp_path):
    path = write_map(tmp_path / "a.species.tif", np.ones((20, 30)), crs=None, GSD_M=0.1)
    cells = forage.summarize(path, tmp_path / "out", grid_m=2).grid
    assert column(cells, "area_m2", species="Salvia") == pytest.approx([4, 2])


def test_what_holds_no_map_species_or_shape_is_refused(tmp_path):
    with pytest.raises(ForageError, match="No maps"):
        forage.summarize([], None)
    with pytest.raises(ForageError, match="some species"):
        forage.summarize(paint_map(tmp_path / "bare.species.tif", [], classes=["ground"]), None)
    with pytest.raises(ForageError, match="DataFrame has no shapes"):
        forage.summarize(paint_map(tmp_path / "a.species.tif", []), None, zones=pd.DataFrame({"plot": ["A"]}))
