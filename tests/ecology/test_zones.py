import json

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely

import forage
from forage import ForageError
from tests.ecology.scenes import (
    CRSS,
    EAST,
    NORTH,
    add_layer,
    box,
    column,
    disc,
    layer,
    paint_map,
    point,
    write_map,
)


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


def test_detection_goes_by_confidence_in_the_zone_and_zeroes_nothing(tmp_path):
    shapes = [(box(0, 0, 2, 1), 1), (box(4, 4, 7, 5), 2), (box(40, 0, 42, 1), 1)]
    path = paint_map(tmp_path / "a.species.tif", shapes, false_alarms={"Salvia": 0.01, "Acmispon": 0.001})
    probability = np.zeros((3, 20, 30))
    probability[1, 0, 0], probability[2, 2, 2:4], probability[1, 0, 20] = 0.55, 0.45, 0.2
    add_layer(path, "probability", probability)

    table = summarize(path, zones=layer([box(0, 0, 30, 40), box(30, 0, 60, 40)])).zones

    assert column(table, "false_alarm_m2") == pytest.approx([12, 1.2, 12, 1.2])
    assert column(table, "area_m2") == pytest.approx([2, 3, 2, 0])
    assert column(table, "detected") == [True, False, False, False]
    assert column(table, "cover_class") == ["1", "1", "1", "0"]
    assert column(table, "all_cover_percent", species="Salvia") == pytest.approx([5 / 12, 2 / 12])
    assert column(table, "richness", species="Salvia") == [2, 1]
    assert column(table, "richness_detected", species="Salvia") == [1, 0]
    assert column(table, "basis") == ["unadjusted"] * 4


def test_without_probabilities_detection_is_unknown(tmp_path):
    table = summarize(paint_map(tmp_path / "a.species.tif", [(box(0, 0, 2, 1), 1)])).maps
    assert (column(table, "false_alarm_m2"), column(table, "detected")) == ([None, None], [None, False])
    assert column(table, "richness_detected") == [None, None]


def test_each_zone_carries_its_model_and_its_own_unfamiliar_share(tmp_path):
    tags = {"model": r"C:\work\hill.forage", "model_sha256": "ab12cd34" * 8, "unfamiliar_share": 0.1}
    path = paint_map(tmp_path / "a.species.tif", [], date="2024-06-01", **tags)
    add_layer(path, "unfamiliarity", np.broadcast_to(np.where(np.arange(30) < 3, 1.5, 0.5), (1, 20, 30)))

    summary = summarize(
        path,
        zones=layer([box(0, 0, 10, 10), box(30, 0, 40, 10)]),
        grid_m=20,
        hives=layer([point(6, 20)]),
        radius_m=5,
    )

    assert column(summary.zones, "unfamiliar_percent", species="Salvia") == pytest.approx([60, 0])
    assert column(summary.zones, "doubtful", species="Salvia") == [True, False]
    assert column(summary.hives, "unfamiliar_percent") == pytest.approx([50, 50])
    assert column(summary.maps, "unfamiliar_percent") == pytest.approx([10, 10])
    assert all(set(table["model"]) == {"hill (ab12cd34)"} for table in summary.tables.values())


def test_groups_pool_their_zones_and_count_an_overlap_once(tmp_path):
    path = paint_map(tmp_path / "a.species.tif", [(box(0, 0, 60, 2), 1)])
    plots = [box(0, 0, 10, 10), box(5, 0, 15, 10), box(30, 0, 34, 5)]

    summary = summarize(path, zones=layer(plots, treatment=["N+", "n+ ", "N-"]), group_field="Treatment")

    assert column(summary.groups, "group", species="Salvia") == ["N+", "N-"]
    assert column(summary.groups, "area_m2", species="Salvia") == pytest.approx([30, 8])
    assert column(summary.groups, "cover_percent", species="Salvia") == pytest.approx([20, 40])
    with pytest.raises(ForageError, match="feature 2 has no 'treatment'"):
        summarize(path, zones=layer(plots, treatment=["N+", None, "N-"]), group_field="treatment")
    with pytest.raises(ForageError, match="--group-field names a column of --zones"):
        summarize(path, group_field="treatment")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"source_fingerprint": "f", "site": "A"}, {"source_fingerprint": "f", "site": "B"}),
        ({"model_sha256": "a"}, {"model_sha256": "b", "extent": (0, 0, 59, 40), "crs": CRSS["degrees"]}),
    ],
    ids=["renamed", "exported again and mapped by a new model"],
)
def test_two_maps_of_one_flight_are_refused(tmp_path, first, second):
    for name, options in (("old", first), ("new", second)):
        paint_map(tmp_path / f"{name}.species.tif", [], date="2024-06-01", **options)
    with pytest.raises(ForageError, match="two maps of one place on 2024-06-01"):
        summarize(tmp_path)


def test_a_place_flown_twice_in_a_day_is_named(tmp_path, caplog):
    for name in ("morning", "noon"):
        paint_map(tmp_path / f"{name}.species.tif", [], date="2024-06-01", source_fingerprint=name)
    summarize(tmp_path)
    assert "nearly the same place on one day" in caplog.text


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
    assert {path.name for path in out.iterdir()} == {
        "maps.csv",
        "maps.png",
        "maps.pdf",
        "maps.svg",
        "tables.xlsx",
        "methods.md",
        "summary.json",
    }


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
        ["--radius-m", "1,500"],
        ["--radius-m", "10,000"],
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
