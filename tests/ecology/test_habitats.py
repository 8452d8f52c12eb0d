import numpy as np
import pandas as pd
import pytest
from scipy.integrate import dblquad

import forage
from forage import ForageError
from forage.ecology.habitats import HabitatSample
from tests.ecology.scenes import box, column, disc, layer, paint_map, point
from tests.estimation.studies import fill_in, flown
from tests.mapping.rules import add_blooms

MEADOW, CROP, WOOD = box(0, 0, 200, 300), box(200, 0, 400, 300), box(400, 0, 600, 300)
HABITATS = layer([MEADOW, CROP, WOOD], habitat=["meadow", "crop", "wood"])


def photo(folder, east, south, blooms, date="2024-06-01", **tags):
    """4 m square, with a tenth of a square metre of Salvia for each of its blooms."""
    path = folder / f"{date}-{east}-{south}.species.tif"
    strip = [(box(east, south, east + blooms / 10, south + 1), 1)] if blooms else []
    paint_map(path, strip, (east, south, east + 4, south + 4), date=date, **tags)
    return add_blooms(path, [(1, bloom + 0.5, 5) for bloom in range(blooms)], ["Salvia"])


def test_densities_are_scaled_to_habitats_and_hives_and_an_unsampled_habitat_is_unknown(tmp_path, caplog):
    for south, in_meadow, in_crop in [(10, 10, 0), (100, 20, 4), (200, 18, 2)]:
        photo(tmp_path, 20, south, in_meadow)
        photo(tmp_path, 380, south, in_crop)
    hives = layer([point(200, 150), point(400, 50), point(520, 150)], hive=["border", "edge", "deep"])
    traits = pd.DataFrame({"species": ["Salvia"], "flowers_per_bloom": 10})

    summary = forage.summarize(
        tmp_path,
        tmp_path / "out",
        habitats=HABITATS.to_crs(4326),
        hives=hives,
        radius_m=30,
        alpha_m=20,
        traits=traits,
    )

    habitats, ranges = (table[table["species"] == "Salvia"] for table in (summary.habitats, summary.hives))
    assert list(habitats["count"]) == pytest.approx([60_000, 7_500, np.nan], rel=1e-3, nan_ok=True)
    assert list(habitats["area_m2"]) == pytest.approx([6_000, 750, np.nan], rel=1e-3, nan_ok=True)
    assert list(habitats["count_per_m2"]) == pytest.approx([1, 0.125, np.nan], rel=1e-3, nan_ok=True)
    assert column(habitats, "samples") == [3, 3, 0]
    half = disc(0, 0, 30).area / 2
    assert list(ranges["count"]) == pytest.approx([1.125 * half, 0.125 * half, np.nan], rel=1e-3, nan_ok=True)
    assert column(ranges, "known_percent") == pytest.approx([100, 50, 0], abs=0.1)
    half_weight = dblquad(lambda r, _: r * np.exp(-r / 20), 0, np.pi, 0, 30)[0]
    assert column(ranges, "weighted_count")[0] == pytest.approx(1.125 * half_weight, rel=1e-3)
    border = ranges.iloc[0]
    assert border["count_low"] < border["count"] < border["count_high"] and border["count_basis"] == "scaled"
    assert border["flowers_high"] == pytest.approx(10 * border["count_high"])
    assert "No sample of 2024-06-01 is in wood" in caplog.text
    assert "meadow 3, crop 3, wood 0" in summary.methods


def test_overlapping_photos_are_one_sample_and_one_sample_has_no_interval(tmp_path):
    photo(tmp_path, 20, 20, 12)
    photo(tmp_path, 22, 20, 0)
    meadow = forage.summarize(tmp_path, None, habitats=HABITATS).habitats.iloc[0]
    assert list(meadow[["samples", "surveyed_m2", "count_per_m2"]]) == pytest.approx([1, 24, 0.5])
    assert np.isnan(meadow["low_m2"])


def test_without_habitats_photos_of_a_day_are_pooled_but_dates_are_not_overlaid(tmp_path, caplog):
    photo(tmp_path, 20, 20, 12, camera_height_m=10)
    photo(tmp_path, 22, 20, 0, camera_height_m=10)
    assert column(forage.summarize(tmp_path, None).season, "surveyed_m2") == pytest.approx([24, 24])

    photo(tmp_path, 20, 20, 3, "2024-07-01", camera_height_m=10)
    summary = forage.summarize(tmp_path, None)
    assert summary.season is None and summary.change is None and "give --habitats" in caplog.text


def test_a_habitat_that_was_mapped_whole_has_nothing_to_scale(tmp_path):
    path = paint_map(tmp_path / "a.species.tif", [(box(0, 0, 5, 5), 1)], date="2024-06-01")
    meadow = forage.summarize(
        path, None, habitats=layer([box(0, 0, 30, 30)], habitat=["meadow"])
    ).habitats.iloc[0]
    assert list(meadow[["area_m2", "low_m2", "high_m2"]]) == pytest.approx([25, 25, 25])


def test_photos_of_other_places_on_two_dates_give_a_change_in_the_habitats_sampled_on_both(tmp_path):
    for step, blooms in enumerate([30, 32, 34, 31, 33]):
        photo(tmp_path, 20, 10 + 20 * step, blooms, "2024-05-01")
        photo(tmp_path, 90, 10 + 20 * step, blooms // 2, "2024-06-01")
    photo(tmp_path, 300, 10, 39, "2024-06-01", unfamiliar_share=1)

    summary = forage.summarize(tmp_path, None, habitats=HABITATS)

    change = summary.change[summary.change["measure"] == "count"]
    assert column(change, "level") == ["site", "habitat"] and set(change["outcome"]) == {"decrease"}
    assert column(change, "change") == pytest.approx([(79 - 160) / 80 * 60_000] * 2, rel=1e-3)
    assert column(summary.habitats, "doubtful", species="Salvia", date="2024-06-01") == [False, True]


def test_checks_take_the_maps_errors_out_of_scaled_figures(tmp_path):
    path, truth = flown(tmp_path, "june", "2024-06-01")
    fill_in(sample := forage.sample(path), truth)
    meadow = layer([MEADOW], habitat=["meadow"])
    plain, checked = (
        forage.summarize(path, None, habitats=meadow, estimates=given) for given in ((), sample.sheet)
    )
    factor = checked.maps["area_m2"] / plain.maps["area_m2"]
    assert factor[0] > 1.2 and column(checked.habitats, "basis") == ["scaled and adjusted"] * 2
    assert list(checked.habitats["area_m2"]) == pytest.approx(list(factor * plain.habitats["area_m2"]))


@pytest.mark.parametrize(("density", "spread_of_fields"), [(0.05, 0.1), (2, 0.1), (2, 0.6)])
def test_intervals_hold_the_truth_of_a_few_fields(density, spread_of_fields):
    rng = np.random.default_rng(0)
    replicates, shape = 100, spread_of_fields**-2
    held = []
    for _ in range(20):
        fields = density * rng.gamma(shape, 1 / shape, (12, replicates))
        field = rng.integers(12, size=20)
        counts = rng.poisson(20 * fields[field] * rng.exponential(size=(20, replicates)))
        rest = np.where(np.arange(12) < 4, 20_000.0, 0)[None]
        total = HabitatSample(counts, np.full(20, 20.0), field, 20).scaled_to(rest, np.ones(replicates))
        held.append((total.low <= rest @ fields) & (rest @ fields <= total.high))
    assert 0.93 <= np.mean(held) <= 0.99


@pytest.mark.parametrize(
    ("habitats", "message"),
    [
        (
            layer([MEADOW, box(100, 0, 300, 300)], habitat=["meadow", "crop"]),
            r"1 \(meadow\) and 2 \(crop\) overlap",
        ),
        (layer([MEADOW], owner=["Hill farm"]), "--habitat-field"),
        (layer([WOOD], habitat=["wood"]), "no map lies in any habitat"),
    ],
)
def test_unfit_habitats_are_refused(tmp_path, habitats, message):
    with pytest.raises(ForageError, match=message):
        forage.summarize(photo(tmp_path, 20, 20, 1), None, habitats=habitats)
