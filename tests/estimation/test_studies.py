"""One sample for several flights, groups of zones and hives, and adding to it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import forage
from forage import ForageError
from forage.estimation.checks import open_checks
from forage.estimation.draw import Draw, empty_design
from forage.estimation.estimate import read_estimate
from forage.study import Study
from forage.tables.schemas import SpeciesTable
from forage.zones import read_hives, read_zones, rings_around
from tests.ecology.scenes import box, column, layer, point, write_map
from tests.estimation.studies import fill_in, flown

PLOTS = layer(
    [box(0, 0, 10, 10), box(0, 30, 10, 40), box(40, 0, 60, 40)], treatment=["sown", "sown", "control"]
)
HIVES = layer([point(20, 20), point(30, 20)], hive=["west", "east"])
REPORTED = {"zones": PLOTS, "group_field": "treatment", "hives": HIVES, "radius_m": 15}


@pytest.fixture
def season(tmp_path):
    """The truth of each map. May and June have the same Salvia, and July half as much."""
    flights = {"may": ("2024-05-01", 1), "june": ("2024-06-01", 1), "july": ("2024-07-01", 0.5)}
    return {name: flown(tmp_path / "maps", name, date, share)[1] for name, (date, share) in flights.items()}


def measured(folder, names, zones):
    """The study, and each named map's totals in the zones that `zones(maps)` gives."""
    maps = [forage.open_map(folder / f"{name}.species.tif") for name in names]
    study = Study(maps, SpeciesTable())
    return study, [study.measure([each], zones(maps)) for each in maps]


def groups(maps):
    return read_zones(PLOTS, None, maps, "treatment").grouped()


def weighted_ranges(maps):
    return rings_around(read_hives(HIVES, maps), [15], alpha_m=8)


def test_one_sample_adjusts_each_flight_group_hive_and_change(season, tmp_path):
    sample = forage.sample(tmp_path / "maps", points=4000, **REPORTED)
    assert sample.folder == tmp_path / "maps/study.sample"
    fill_in(sample, season)
    result = read_estimate(sample.folder, None, SpeciesTable())

    for name, truth in season.items():
        (row,) = result.table.query(f"map == '{name}' and species == 'Salvia'").itertuples()
        three_errors = 1.5 * row.margin_m2
        assert row.area_m2 == pytest.approx((truth == 1).sum() / 100, abs=three_errors)
        assert row.margin_m2 < 0.3 * row.area_m2
        write_map(tmp_path / f"truth/{name}.species.tif", truth)
    for zones in (groups, weighted_ranges):
        study, mapped = measured(tmp_path / "maps", season, zones)
        truths = np.array([each.area for each in measured(tmp_path / "truth", season, zones)[1]])
        found = [result.adjust(study, each, "area") for each in mapped]
        low, high = (np.array([getattr(each, limit) for each in found]) for limit in ("low", "high"))
        assert np.mean((low <= truths) & (truths <= high)) > 0.8
        assert np.median((high - low) / truths) < 1

    study, (may, june, july) = measured(
        tmp_path / "maps", season, lambda maps: read_zones(layer([box(0, 0, 60, 40)]), None, maps)
    )
    may, june, july = (result.adjust(study, each, "area") for each in (may, june, july))
    same, halved = june.minus(may), july.minus(june)
    # One sample may miss at 95%, so allow four standard errors. benchmarks/intervals.py measures the rate.
    assert same.value[0, 0] == pytest.approx(0, abs=2 * same.margin[0, 0])
    assert halved.value[0, 0] == pytest.approx(-239, abs=2 * halved.margin[0, 0])
    assert halved.high[0, 0] < 0


def test_weights_are_unbiased_after_points_and_zones_are_added(tmp_path):
    """Each stratum's weights must add up to its size, in the whole map and in a strip across the zones."""
    path, _ = flown(tmp_path, "may", "2024-05-01")
    study = Study([forage.open_map(path)], SpeciesTable())
    zones = {"group": groups(study.maps), "hive": weighted_ranges(study.maps)}
    whole, strips = [], []
    for seed in range(16):
        first = Draw(empty_design(study, seed), study, {}, tmp_path)
        first.add_points(100, 0.25)
        second = Draw(first.design, study, zones, tmp_path)
        second.add_points(1300, 0.25)
        design = second.design
        whole.append([sum(each.weight for each in design.points if each.stratum == at) for at in range(4)])
        strips.append(sum(each.weight for each in design.points if each.column < 150))
    assert np.mean(whole, axis=0) == pytest.approx(design.maps[0].stratum_pixels, rel=0.05)
    assert np.mean(strips) == pytest.approx(150 * 400, rel=0.08)  # Three standard errors.


def test_a_small_group_gets_its_share_of_the_points(tmp_path):
    path, _ = flown(tmp_path, "may", "2024-05-01")
    rows = forage.sample(path, points=300, zones=PLOTS, group_field="treatment").points
    assert len(rows) == 300
    assert rows.within(PLOTS[:2].union_all()).sum() >= 100  # A twelfth of the area.


def test_a_zone_with_few_checks_or_on_an_unsampled_map_is_not_adjusted(season, tmp_path):
    fill_in(sample := forage.sample(tmp_path / "maps/may.species.tif"), season)
    result = read_estimate(sample.sheet, None, SpeciesTable())
    plots = layer([box(0, 0, 30, 40), box(0, 0, 2, 2)])
    study, (may, june) = measured(
        tmp_path / "maps", ["may", "june"], lambda maps: read_zones(plots, None, maps)
    )
    assert np.isnan(result.adjust(study, may, "area").value).tolist() == [[False, False], [True, True]]
    assert np.isnan(result.adjust(study, june, "area").value).all()


def test_where_maps_overlap_only_the_first_ones_checks_count(tmp_path):
    paths = [
        write_map(tmp_path / f"{name}.species.tif", np.zeros((400, 600)), date="2024-05-01", site=name)
        for name in "ab"
    ]
    sample = forage.sample(paths, points=100)
    fill_in(sample, {"a": np.zeros((400, 600), int), "b": np.ones((400, 600), int)})
    study = Study(list(map(forage.open_map, paths)), SpeciesTable())
    totals = study.measure(study.maps, read_zones(layer([box(0, 0, 60, 40)]), None, study.maps))
    assert read_estimate(sample.sheet, None, SpeciesTable()).adjust(study, totals, "area").value[0, 0] == 0


def test_the_photos_of_one_day_are_one_flight(tmp_path):
    truths = {f"p{n}": flown(tmp_path, f"p{n}", "2024-05-01", seed=n)[1] for n in range(7)}
    fill_in(sample := forage.sample(tmp_path), truths)
    (row,) = forage.estimate(sample.folder).table.query("species == 'Salvia'").itertuples()
    assert row.map == "p0 and 6 more"
    assert row.area_m2 == pytest.approx(sum((truth == 1).sum() for truth in truths.values()) / 100, rel=0.2)


def test_following_the_advice_keeps_every_answer_and_gives_the_margin(tmp_path, cli):
    path, truth = flown(tmp_path, "may", "2024-05-01")
    first = forage.sample(path, points=100, margin_percent=15)
    answered = fill_in(first, truth).assign(notes="-1 = bud", mine="=kept").sort_values("species")
    answered.to_csv(first.sheet, index=False, sep=";")
    forage.estimate(first.sheet)

    advised = str(first).partition("--points ")[2].partition(".")[0]
    more = forage.sample(path, points=int(advised), margin_percent=15)

    sheet = pd.read_csv(more.sheet)
    assert len(sheet) == int(advised) > 100 and sheet["species"].count() == more.kept == 100
    same = ["point", "species", "column", "row", "longitude", "sample"]
    assert sheet[same][:100].to_numpy().tolist() == answered[same].to_numpy().tolist()
    assert set(sheet["mine"][:100]) == {"'=kept"}
    assert not (more.folder / "checks.estimate.csv").exists()
    assert more.strata["expected_margin_percent"].max() == pytest.approx(15, abs=0.5)
    assert "--points" not in str(more)
    assert "takes" in cli("sample", path, "--points", 100).err


def test_no_more_points_are_advised_than_allowed(tmp_path):
    codes = np.zeros((1000, 1000), np.uint8)
    codes[:5, :5] = 1
    result = forage.sample(write_map(tmp_path / "a.species.tif", codes))
    assert "Too rare" in str(result) and "--points" not in str(result)
    assert result.plan["checks"].max() <= 5000


def test_a_new_flight_joins_a_sample_that_has_moved(season, tmp_path):
    maps = tmp_path / "maps"
    first = forage.sample([maps / "may.species.tif", maps / "june.species.tif"], points=200)
    fill_in(first, season)
    shutil.move(maps, tmp_path / "moved")

    more = forage.sample(tmp_path / "moved")

    sheet = pd.read_csv(more.sheet)
    assert sheet["species"].count() == 200
    assert list(sheet["map"][200:]) == ["july"] * 100
    assert forage.sample(tmp_path / "moved").sheet.read_bytes() == more.sheet.read_bytes()


def test_deleted_rows_are_put_back_and_a_workbooks_answers_are_kept(season, tmp_path):
    path = tmp_path / "maps/may.species.tif"
    sample = forage.sample(path, points=60)
    blank = sample.sheet.read_bytes()
    answered = fill_in(sample, season)
    answered[5:].to_excel(sample.folder / "checks.xlsx", index=False)
    sample.sheet.write_bytes(blank)

    sheet = pd.read_csv(forage.sample(path).sheet).sort_values("point")

    assert column(sheet, "species") == [None] * 5 + list(answered["species"][5:])


def test_a_map_made_again_is_noticed_and_starting_again_keeps_the_answers(tmp_path, cli):
    path, truth = flown(tmp_path, "may", "2024-05-01")
    fill_in(sample := forage.sample(path, points=60), truth)
    before = forage.estimate(sample.sheet).table
    flown(tmp_path, "may", "2024-05-01", seed=1)

    assert "made again since" in cli("estimate", sample.folder).err
    assert "made again since" in cli("sample", path, "--points", 80).err
    assert json.loads(cli("sample", path, "--overwrite", "--json").out)["kept"] == 0

    assert not (sample.folder / "checks.estimate.csv").exists()
    pd.testing.assert_frame_equal(forage.estimate(sample.folder / "earlier-1").table, before)


def test_a_map_made_again_alike_keeps_its_sample(tmp_path):
    origin = {"source_fingerprint": "photo", "model_sha256": "model"}
    path, truth = flown(tmp_path, "may", "2024-05-01", source="/here/may.tif", **origin)
    fill_in(sample := forage.sample(path, points=60), truth)
    flown(tmp_path, "may", "2024-05-02", source="/there/may.tif", **origin)
    assert forage.estimate(sample.sheet).covers(forage.open_map(path))

    other, _ = flown(tmp_path / "other", "may", "2024-05-01", seed=1, **origin)
    assert not forage.estimate(sample.sheet).covers(forage.open_map(other))

    later, _ = flown(tmp_path, "later", "2024-06-01", **origin)
    design = forage.sample([later, path], sample.folder).design
    assert [design.position_of(forage.open_map(each)) for each in (path, later)] == [0, 1]


def test_the_rule_is_the_maps_or_the_users_and_is_fixed_once_answers_follow_it(tmp_path):
    path, _ = flown(tmp_path, "may", "2024-05-01", labelling_rule="petals")
    assert forage.sample(path, points=60).to_dict()["rule"] == "petals"
    checks = open_checks(forage.sample(path, rule="plants").folder)
    assert checks.rule == "plants"
    checks.answer("P0001", "ground")
    with pytest.raises(ForageError, match="has answers by the rule 'plants'"):
        forage.sample(path, rule="petals")
    other, _ = flown(tmp_path, "june", "2024-06-01", labelling_rule="plants")
    with pytest.raises(ForageError, match="different rules"):
        forage.sample([path, other])


def test_maps_on_two_drives_share_a_sample_whatever_their_order(tmp_path, monkeypatch):
    def on_two_drives(_paths):
        raise ValueError("Paths don't have the same drive")

    maps = [flown(tmp_path / drive, drive, "2024-05-01")[0] for drive in "dc"]
    monkeypatch.setattr("os.path.commonpath", on_two_drives)
    assert forage.sample(maps, points=80).folder == tmp_path / "c/study.sample"
