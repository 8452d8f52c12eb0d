import json

import numpy as np
import pandas as pd
import pytest

import forage
from forage.ecology.seasons import season_names
from tests.ecology.scenes import CRSS, add_layer, box, column, flight, layer, paint_map, point, write_map
from tests.estimation.studies import fill_in, flown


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
    assert summary["gaps"] == [
        {
            "site": "Ridge",
            "season": "2024",
            "measure": "area_m2",
            **dates,
            "certain": True,
            "model": None,
            "unfamiliar_percent": None,
        }
    ]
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


def test_the_average_false_alarm_rate_never_wipes_out_confident_bloom(tmp_path):
    probability = np.zeros((3, 20, 30))
    probability[1, :2, 10:15] = 0.9
    for date in ("2024-04-01", "2024-05-01"):
        add_layer(flight(tmp_path, date, 40, 0, false_alarms={"Salvia": 0.05}), "probability", probability)
    summary = forage.summarize(tmp_path, None)
    assert column(summary.supply, "supply") == pytest.approx([40, 40])
    assert summary.gaps.empty


def test_no_peak_gap_or_change_rests_on_a_doubtful_flight(tmp_path, caplog):
    for month, area, share in [(4, 50, 0), (5, 0, 1), (6, 60, 0.02), (7, 190, 0.6), (8, 2, 0)]:
        flight(tmp_path, f"2024-0{month}-01", area, 0, unfamiliar_share=share)

    summary = forage.summarize(tmp_path, None)

    assert column(summary.season, "unfamiliar_percent", species="Salvia") == pytest.approx([0, 100, 2, 60, 0])
    assert column(summary.supply, "gap") == [False, None, False, None, True]
    assert summary.gaps[["first_date", "flight_before"]].to_numpy().tolist() == [["2024-08-01", "2024-06-01"]]
    assert column(summary.peaks, "date") == ["2024-06-01", None, "2024-06-01"]
    assert column(summary.peaks, "doubtful_flights") == [2, 2, 2]
    known = summary.change[summary.change["change"].notna()]
    assert column(known, "date_after", species="Salvia") == ["2024-06-01", "2024-08-01"]
    assert column(known, "change", species="Salvia") == pytest.approx([10, -58])
    assert set(summary.change.drop(known.index)["outcome"]) == {"doubtful flight"}
    assert "Ridge-2024-05-01 + Ridge-2024-07-01" in caplog.text
    assert "The doubtful images were Ridge-2024-05-01 and Ridge-2024-07-01" in summary.methods


def test_a_gap_with_a_doubtful_flight_inside_is_not_certain(tmp_path):
    for month, area, share in [(4, 50, 0), (5, 0, 0), (6, 0, 1), (7, 0, 0)]:
        flight(tmp_path, f"2024-0{month}-01", area, 0, unfamiliar_share=share)
    assert column(forage.summarize(tmp_path, None).gaps, "certain") == [False]


def test_different_models_make_no_season_and_no_change(tmp_path, caplog):
    for date, area, model in [
        ("2023-05-01", 9, "a"),
        ("2023-06-01", 30, "a"),
        ("2024-05-01", 50, "a"),
        ("2024-06-01", 80, "b"),
    ]:
        flight(tmp_path, date, area, 0, model_sha256=model * 64)

    summary = forage.summarize(tmp_path, None)

    assert column(summary.season, "area_m2", species="Salvia") == pytest.approx([9, 30, None, None])
    assert column(summary.season, "richness", species="Salvia") == [1, 1, None, None]
    assert column(summary.peaks, "date", species="Salvia") == ["2023-06-01", None]
    assert set(summary.supply["season"]) == {"2023"}
    forage.summarize(sorted(tmp_path.glob("*2024*")), tmp_path / "out")
    assert not (tmp_path / "out/season.png").exists()
    assert column(summary.change, "change", species="Salvia") == pytest.approx([21, 41, None, None])
    assert column(summary.change, "outcome", date_after="2024-06-01") == ["different models"] * 4
    assert "forage map MOSAICS -m MODEL --overwrite" in caplog.text


def test_a_sheet_of_flights_may_ask_for_different_models(tmp_path):
    for date, area, model in [("2024-05-01", 50, "a"), ("2024-06-01", 80, "b")]:
        flight(tmp_path, date, area, 0, model_sha256=model * 64, model_from_sheet="1")
    summary = forage.summarize(tmp_path, None)
    assert column(summary.change, "change", species="Salvia") == pytest.approx([30])
    assert column(summary.change, "model", species="Salvia") == ["model (aaaaaaaa) + model (bbbbbbbb)"]


@pytest.mark.parametrize(
    ("months", "southern", "sizes"),
    [
        ("2023-03 2023-06 2023-10 2024-03 2024-10", False, {"2023": 3, "2024": 2}),
        ("2023-03 2023-10", False, {"2023": 2}),
        ("2023-08 2023-10 2024-03 2024-05", False, {"2023": 2, "2024": 2}),
        ("2023-06 2024-06 2026-06", False, {"2023": 1, "2024": 1, "2026": 1}),
        ("2023-10 2024-03 2024-11 2025-01", True, {"2023-2024": 2, "2024-2025": 2}),
        ("2023-03 2023-10", True, {"2022-2023": 1, "2023-2024": 1}),
        ("2023-11 2023-12 2024-02 2024-04 2024-11", False, {"2023-2024": 4, "2024-2025": 1}),
        ("2023-02 2023-05 2023-08 2023-11 2024-02 2024-05", False, {"2023": 4, "2024": 2}),
    ],
)
def test_seasons_are_split_where_the_flights_pause(months, southern, sizes):
    names = season_names([f"{month}-01" for month in months.split()], southern=southern)
    assert names == [name for name, size in sizes.items() for _ in range(size)]


def test_each_southern_season_has_its_own_peak_and_is_compared_with_the_last(tmp_path):
    for date, pixels in {"2023-10-01": 10, "2024-03-01": 30, "2024-10-05": 80, "2025-03-05": 20}.items():
        codes = np.arange(100).reshape(10, 10) < pixels
        write_map(tmp_path / f"{date}.species.tif", codes, crs="EPSG:32755", gsd_m=1, date=date)

    summary = forage.summarize(tmp_path, None)

    assert column(summary.peaks, "date", species="Salvia") == ["2024-03-01", "2024-10-05"]
    assert column(summary.supply, "percent_of_peak") == pytest.approx([100 / 3, 100, 100, 25])
    assert column(summary.change, "change", species="Salvia") == pytest.approx([20, 70, -10, -60])


def test_a_change_is_of_the_area_that_both_dates_share(tmp_path):
    paint_map(tmp_path / "may.species.tif", [(box(0, 0, 60, 4), 1)], date="2024-05-01")
    paint_map(tmp_path / "june.species.tif", [(box(0, 0, 60, 2), 1)], (0, 0, 35, 40), date="2024-06-01")
    plots = layer([box(0, 0, 10, 10), box(30, 0, 40, 10), box(50, 0, 60, 10)], plot=list("ABC"), mown="no")
    traits = pd.DataFrame({"species": ["Salvia"], "flowers_per_m2": 10})

    change = forage.summarize(
        tmp_path,
        None,
        zones=plots,
        group_field="mown",
        hives=layer([point(35, 0)]),
        radius_m=1,
        traits=traits,
    ).change

    area = change[(change["species"] == "Salvia") & (change["measure"] == "area_m2")]
    assert column(area, "level") == ["site", "group", "hive", "zone", "zone"]
    assert column(area, "change") == pytest.approx([-70, -30, 0, -20, -10], abs=1e-4)
    assert column(area, "compared_m2") == pytest.approx([1400, 150, np.pi / 4, 100, 50], rel=1e-3)
    assert column(change, "change_percent", level="group", species="Salvia") == pytest.approx([-50, -50])
    assert column(change, "change", level="group", species="Salvia", measure="flowers") == pytest.approx(
        [-300]
    )
    assert set(change["outcome"]) == {"not tested"}


def test_checks_test_a_change_whatever_the_models_and_carry_it_to_rewards(tmp_path):
    flights = {"2024-05-01": (1, "a", 0), "2024-06-01": (1, "b", 0.9), "2024-07-01": (0.5, "a", 0)}
    truths = {}
    for date, (share, model, unfamiliar) in flights.items():
        tags = {"model_sha256": model * 64, "unfamiliar_share": unfamiliar}
        truths[date] = flown(tmp_path / "maps", date, date, share, **tags)[1]
    fill_in(sample := forage.sample(tmp_path / "maps", tmp_path / "checks", points=3000), truths)
    traits = pd.DataFrame({"species": ["Salvia"], "flowers_per_m2": 10, "sugar_mg_per_flower": 0.5})

    summary = forage.summarize(tmp_path / "maps", None, estimates=sample.sheet, traits=traits)

    salvia = summary.change[summary.change["species"] == "Salvia"]
    area, sugar = (salvia[salvia["measure"] == measure] for measure in ("area_m2", "sugar_mg"))
    assert column(area, "outcome")[1:] == ["decrease", "decrease"]
    may, june, _ = summary.maps[summary.maps["species"] == "Salvia"].itertuples()
    below = np.hypot(june.area_m2 - june.low_m2, may.high_m2 - may.area_m2)
    assert area["low"].iloc[0] == pytest.approx(june.area_m2 - may.area_m2 - below)
    limits = ["change", "low", "high"]
    assert sugar[limits].to_numpy() == pytest.approx(5 * area[limits].to_numpy())
    assert list(summary.season["sugar_mg_high"][::2]) == pytest.approx(
        list(5 * summary.season["high_m2"][::2])
    )
    assert not summary.supply["doubtful"].any()


def test_the_same_flowers_mapped_with_other_errors_show_no_change(tmp_path):
    path, truth = flown(tmp_path / "maps", "may", "2024-05-01")
    write_map(path.with_name("june.species.tif"), truth, site="Hill", date="2024-06-01")
    outcomes = []
    for seed in range(4):
        fill_in(sample := forage.sample(path.parent, tmp_path / f"checks-{seed}", seed=seed), truth)
        outcomes += column(forage.summarize(path.parent, None, estimates=sample.sheet).change, "outcome")
    # One in twenty is expected to differ by chance.
    assert len(outcomes) == 8 and outcomes.count("no clear change") >= 6
    assert column(forage.summarize(path.parent, None).change, "change_percent")[0] > 30


def test_an_adjusted_date_is_never_set_against_an_unadjusted_one(tmp_path):
    may, truth = flown(tmp_path, "may", "2024-05-01")
    flown(tmp_path, "june", "2024-06-01")
    fill_in(sample := forage.sample(may), truth)

    summary = forage.summarize(tmp_path, None, estimates=sample.sheet)

    assert column(summary.maps, "basis", map="may") == ["adjusted"] * 2
    assert set(summary.season["basis"]) == set(summary.change["basis"]) == {"unadjusted"}
    assert column(summary.change, "change") == pytest.approx([0, 0])


@pytest.mark.parametrize(("gap_percent", "is_certain"), [(23, False), (60, True)])
def test_a_gap_is_certain_only_if_its_interval_lies_in_it(tmp_path, gap_percent, is_certain):
    shares = {"2024-05-01": 1, "2024-06-01": 0}
    truths = {date: flown(tmp_path, date, date, share)[1] for date, share in shares.items()}
    fill_in(sample := forage.sample(tmp_path), truths)
    summary = forage.summarize(tmp_path, None, estimates=sample.sheet, gap_percent=gap_percent)
    assert column(summary.gaps, "certain") == [is_certain]


def test_a_flight_whose_supply_is_unknown_is_neither_in_a_gap_nor_out_of_one(tmp_path):
    flight(tmp_path, "2024-05-01", 20, 0, classes=("ground", "Salvia"))
    flight(tmp_path, "2024-06-01", 20, 0, classes=("ground", "Acmispon"))
    traits = pd.DataFrame({"species": ["Salvia"], "flowers_per_m2": 10})
    supply = forage.summarize(tmp_path, None, traits=traits).supply
    assert column(supply, "gap", measure="flowers") == [False, None]
