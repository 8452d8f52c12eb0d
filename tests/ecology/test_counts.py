import numpy as np
import pandas as pd
import pytest

import forage
from tests.ecology.scenes import CRSS, box, column, layer, paint_map, point, write_map
from tests.mapping.rules import add_blooms


def counted_map(path, places_m, extent=(0, 0, 60, 40), **options):
    """Salvia is counted, at places in metres east and south. Acmispon is a stand of 5 m²."""
    paint_map(path, [(box(30, 30, 35, 31), 2)], extent, **options)
    left, top, right, bottom = extent
    inside = [(x, y) for x, y in places_m if left <= x < right and top <= y < bottom]
    return add_blooms(path, [(1, 10 * (x - left), 10 * (y - top)) for x, y in inside], ["Salvia"])


def test_blooms_count_once_in_zones_cells_and_rings_of_overlapping_maps(tmp_path):
    rng = np.random.default_rng(0)
    on_borders = [(10, 10), (20, 5), (50, 20), (60, 20)]
    places = np.vstack([rng.uniform(0, (100, 40), (600, 2)), on_borders])
    counted_map(tmp_path / "a.species.tif", places, date="2024-06-01")
    counted_map(tmp_path / "b.species.tif", places, (40, 0, 100, 40), date="2024-06-01")

    summary = forage.summarize(
        tmp_path,
        None,
        zones=layer([box(33.3, 2.2, 77.7, 32.2)]).to_crs(CRSS["degrees"]),
        grid_m=10,
        hives=layer([point(52, 21)]),
        radius_m=[7, 15],
        alpha_m=6,
    )

    x, y = places.T
    in_zone = ((x > 33.3) & (x < 77.7) & (y > 2.2) & (y < 32.2)).sum()
    assert column(summary.zones, "count") == [in_zone, None]
    assert column(summary.zones, "count_per_m2") == [pytest.approx(in_zone / 44.4 / 30), None]
    assert column(summary.grid, "count", species="Salvia") == list(
        np.histogram2d(y, x, [4, 10], [(0, 40), (0, 100)])[0].ravel()
    )
    distance = np.hypot(x - 52, y - 21)
    assert column(summary.rings, "count", species="Salvia") == list(np.histogram(distance, [0, 7, 15])[0])
    assert column(summary.hives, "weighted_count")[0] == pytest.approx(
        np.exp(-distance[distance < 15] / 6).sum(), 1e-3
    )
    assert column(summary.season, "count", species="Salvia") == [len(places)]


def test_a_counted_species_peaks_and_changes_by_its_count(tmp_path):
    for date, count in {"2024-05-01": 3, "2024-06-01": 40, "2024-07-01": 20}.items():
        counted_map(tmp_path / f"{date}.species.tif", [(x + 0.5, 5) for x in range(count)], date=date)

    summary = forage.summarize(tmp_path, tmp_path / "out")

    assert column(summary.peaks, "date", species="Salvia") == ["2024-06-01"]
    assert column(summary.peaks, "count", species="Salvia") == [40]
    assert column(summary.gaps, "first_date", measure="count") == ["2024-05-01"]
    assert column(summary.gaps, "certain", measure="count") == [False]  # Acmispon blooms, uncounted.
    assert column(summary.change, "change", measure="count") == [37, -20]
    assert column(summary.season, "detected", species="Salvia") == [True, True, True]


@pytest.mark.parametrize(
    ("traits", "flowers", "sugar"),
    [
        ({"flowers_per_bloom": 30, "flowers_per_m2": 1, "sugar_mg_per_flower": 2}, 120, 240),
        ({"sugar_mg_per_bloom": 2}, None, 8),
        ({"heads per bloom": 3, "florets per head": 10, "sugar mg per head": 2}, 120, 24),
        ({"sugar_mg_per_flower": 2}, None, None),
        ({"florets per head": 10, "sugar mg per head": 2}, None, None),
    ],
)
def test_rewards_come_from_counts_only_where_the_sheet_says_what_a_bloom_is(
    tmp_path, caplog, traits, flowers, sugar
):
    found = counted_map(tmp_path / "a.species.tif", [(1, 1), (2, 2), (3, 3), (4, 4)])
    table = forage.summarize(found, None, traits=pd.DataFrame({"species": ["Salvia"], **traits})).maps
    assert (column(table, "flowers")[0], column(table, "sugar_mg")[0]) == (flowers, sugar)
    assert ("flowers_per_bloom" in caplog.text) == (sugar is None)


def test_field_counts_calibrate_a_counted_species_per_bloom(tmp_path):
    found = counted_map(tmp_path / "a.species.tif", [(1, 1), (2, 2), (11, 3), (40, 4)])
    counts = pd.DataFrame({"plot": ["A", "B"], "species": "Salvia", "flowers": [25, 11]})
    plots = layer([box(0, 0, 10, 10), box(10, 0, 20, 10)], plot=["A", "B"])
    summary = forage.summarize(found, None, zones=plots, counts=counts)
    assert column(summary.traits, "flowers_per_bloom") == [12, None]
    assert column(summary.maps, "flowers") == [48, None]


def test_a_photo_without_a_pixel_size_has_counts_and_rewards_but_no_density(tmp_path):
    found = add_blooms(
        write_map(tmp_path / "a.species.tif", np.ones((9, 9)), crs=None), [(1, 2, 2), (1, 5, 5)]
    )
    table = forage.summarize(
        found, None, traits=pd.DataFrame({"species": ["Salvia"], "flowers_per_bloom": 3})
    ).maps
    assert [column(table, name)[0] for name in ("count", "count_per_m2", "flowers")] == [2, None, 6]
    with pytest.raises(forage.ForageError, match="no pixel size"):
        forage.summarize(found, None, traits=pd.DataFrame({"species": ["Salvia"], "flowers_per_m2": 3}))


def test_whole_maps_are_listed_by_date_not_by_name(tmp_path):
    for name, date in {"june": "2024-06-03", "may": "2024-05-06"}.items():
        counted_map(tmp_path / f"{name}.species.tif", [(5, 5)], date=date)
    assert list(forage.summarize(tmp_path, output=None).maps["map"].unique()) == ["may", "june"]
