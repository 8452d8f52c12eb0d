import json

import pandas as pd
import pytest

import forage
from tests.ecology.scenes import CRSS, box, column, paint_map


def flight(folder, date, salvia_m2, acmispon_m2, site="Ridge", **options):
    shapes = [
        (box(20, top, 30, top + area / 10), code)
        for top, area, code in ((0, salvia_m2, 1), (20, acmispon_m2, 2))
        if area
    ]
    return paint_map(folder / f"{site}-{date}.species.tif", shapes, site=site, date=date, **options)


def test_curves_are_of_shared_area_and_join_species_by_name(tmp_path):
    everywhere = box(0, 0, 100, 10)
    paint_map(
        tmp_path / "may.species.tif",
        [(everywhere, 1), (box(30, 0, 40, 40), 255)],
        site="A",
        date="2024-05-01",
    )
    june = {
        "site": "A",
        "date": "2024-06-01",
        "classes": ("ground", "Lupinus", "salvia"),
        "shapes": [(everywhere, 2)],
    }
    paint_map(tmp_path / "june1.species.tif", extent=(20, 0, 50, 40), crs=CRSS["degrees"], **june)
    paint_map(tmp_path / "june2.species.tif", extent=(45, 0, 100, 40), **june)

    season = forage.summarize(sorted(tmp_path.iterdir(), reverse=True), None).season

    assert column(season, "surveyed_m2", species="Salvia") == pytest.approx([1200, 1200], rel=0.005)
    assert column(season, "area_m2", species="Salvia") == pytest.approx([300, 300], rel=0.005)
    assert column(season, "shared_percent", species="Salvia") == pytest.approx([60, 37.5], rel=0.005)
    assert column(season, "area_m2", species="Acmispon") == [0, None]
    assert column(season, "area_m2", species="Lupinus") == [None, 0]


def test_false_alarms_do_not_hide_a_gap(tmp_path, cli):
    rates = {"Salvia": 0.005, "Acmispon": 0.005}  # 12 m² each
    for date, *areas in [
        ("2024-04-01", 100, 11),
        ("2024-05-01", 13, 11),
        ("2024-06-01", 10, 14),
        ("2024-07-01", 9, 60),
        ("2024-08-01", 0, 40),
    ]:
        flight(tmp_path, date, *areas, false_alarms=rates)
    flight(tmp_path, "2024-05-01", 5, 5, site="Valley", extent=(0, 0, 30, 30))

    summary = json.loads(cli("summarize", tmp_path, "-o", tmp_path / "out", "--json").out)

    assert [row["supply"] for row in summary["supply"]] == pytest.approx([88, 1, 2, 48, 28])
    dates = {
        "first_date": "2024-05-01",
        "last_date": "2024-06-01",
        "flight_before": "2024-04-01",
        "flight_after": "2024-07-01",
    }
    assert summary["gaps"] == [{"site": "Ridge", "measure": "area_m2", **dates, "certain": True}]
    assert [(row["species"], row["date"], row["at_end"]) for row in summary["peaks"]] == [
        ("Salvia", "2024-04-01", True),
        ("Acmispon", "2024-07-01", False),
        ("all species", "2024-04-01", True),
    ]
    assert (tmp_path / "out" / "season.png").is_file()


def test_a_gap_that_rests_on_a_missing_trait_or_species_is_not_certain(tmp_path):
    flight(tmp_path, "2024-04-01", 100, 0)
    flight(tmp_path, "2024-05-01", 0, 100)
    flight(tmp_path, "2024-06-01", 100, 0)
    flight(tmp_path, "2024-07-01", 0, 0, classes=("ground", "Salvia"))
    traits = pd.DataFrame({"species": ["Salvia"], "flowers_per_m2": [10]})
    gaps = forage.summarize(tmp_path, None, traits=traits).gaps
    assert gaps[["measure", "first_date", "certain"]].to_numpy().tolist() == [
        ["area_m2", "2024-07-01", False],
        ["flowers", "2024-05-01", False],
        ["flowers", "2024-07-01", False],
    ]


def test_flights_of_different_places_have_no_season(tmp_path, caplog):
    paint_map(tmp_path / "a.species.tif", [], date="2024-05-01")
    paint_map(tmp_path / "b.species.tif", [], (60, 0, 90, 40), date="2024-06-01")
    assert forage.summarize(tmp_path, None).season is None
    assert "share no area" in caplog.text


def test_a_season_without_a_site_or_any_bloom(tmp_path):
    for month in (5, 6):
        paint_map(tmp_path / f"{month}.species.tif", [], date=f"2024-0{month}-01")
    summary = forage.summarize(tmp_path, tmp_path / "out")
    assert column(summary.peaks, "date") == [None] * 3
    assert column(summary.gaps, "last_date") == ["2024-06-01"]
    assert "Gaps" in str(summary)


def test_a_site_is_one_however_it_was_typed(tmp_path):
    flight(tmp_path, "2024-04-01", 100, 0, site="North Ridge")
    flight(tmp_path, "2024-05-01", 50, 0, site="north_ridge")
    assert column(forage.summarize(tmp_path, None).season, "site", species="Salvia") == ["North Ridge"] * 2


def test_a_species_table_joins_the_names_of_two_models(tmp_path):
    flight(tmp_path, "2024-05-01", 30, 0)
    flight(tmp_path, "2024-06-01", 50, 0, classes=("ground", "SAAP", "Acmispon"))
    species = pd.DataFrame({"species": ["Salvia apiana"], "code": ["SAAP"], "aliases": ["Salvia"]})

    season = forage.summarize(tmp_path, None, species=species).season

    assert set(season["species"]) == {"Salvia apiana", "Acmispon"}
    assert column(season, "area_m2", species="Salvia apiana") == pytest.approx([30, 50])
