import numpy as np
import pandas as pd
import pytest

import forage
from forage import ForageError
from tests.ecology.scenes import EAST, NORTH, box, column, layer, paint_map, point

PLOTS = layer([box(0, 0, 10, 10), box(10, 0, 20, 10), box(55, 0, 65, 10)], plot=["A", "B", "edge"])


@pytest.fixture
def summarize(tmp_path):
    """Salvia covers 10 m² of plot A and 30 m² of plot B. Acmispon covers 5 m² elsewhere."""
    shapes = [(box(2, 2, 7, 4), 1), (box(12, 2, 18, 7), 1), (box(30, 30, 35, 31), 2)]
    path = paint_map(tmp_path / "a.species.tif", shapes, date="2024-06-01")

    def run(*more_maps, **options):
        for name, text in options.items():
            if isinstance(text, str):
                options[name] = tmp_path / f"{name}.csv"
                options[name].write_text(text, "utf-8")
        return forage.summarize([path, *more_maps], None, **options)

    return run


def test_area_becomes_flowers_and_rewards_in_the_sheets_units(summarize):
    traits = "Species,Flowers/m²,Nectar sugar (µg/flower/day),pollen_mg_per_flower\n"
    traits += "salvia,200,50,\nACMISPON,10,3,2\n"
    summary = summarize(traits=traits, hives=layer([point(0, 0)]))
    assert column(summary.maps, "flowers") == pytest.approx([8000, 50])
    assert column(summary.maps, "sugar_ug_per_day") == pytest.approx([400_000, 150])
    assert column(summary.maps, "pollen_mg") == [None, pytest.approx(100)]
    hives = summary.hives
    assert list(hives["weighted_flowers"]) == pytest.approx(list(hives["weighted_area_m2"] * [200, 10]))


def test_a_species_without_a_row_is_missing_and_codes_are_resolved(summarize, caplog):
    summary = summarize(
        traits="species,flowers_per_m2\nSAAP,2\nAcmsipon,5\n", species="code,species\nSAAP,Salvia\n"
    )
    assert column(summary.maps, "flowers") == [pytest.approx(80), None]
    assert "no row for 'Acmispon'. Is it 'Acmsipon'?" in caplog.text


@pytest.mark.parametrize("heading", ["sugar mg per m2", "Nectar sugar (%)", "Sugar (mg/µl)"])
def test_a_column_that_is_not_per_flower_is_not_taken_for_one(summarize, caplog, heading):
    summary = summarize(traits=f"species,flowers_per_m2,{heading}\nSalvia,2,40\n")
    assert not summary.maps.filter(like="sugar").size
    assert f"{heading!r} isn't used" in caplog.text


def test_counts_exported_with_three_decimals_are_not_thousands(summarize):
    summary = summarize(zones=PLOTS, counts="plot,species,flowers\nA,Salvia,0.000\nB,Salvia,80.000\n")
    assert column(summary.traits, "flowers_per_m2")[0] == pytest.approx(2)


def test_counts_in_plots_give_a_ratio_estimate(summarize, caplog):
    counts = "plot,species,flowers\nA,Salvia,1.200\nb,Salvia,2 800\nedge,Salvia,500\nA,Lupinus,3\n"
    summary = summarize(zones=PLOTS, counts=counts, traits="species,flowers_per_m2\nSalvia,1\nAcmispon,7\n")
    assert column(summary.traits, "flowers_per_m2") == pytest.approx([100, 7])
    assert column(summary.traits, "source") == ["counts", "traits"]
    residuals = np.array([1200 - 1000, 2800 - 3000])
    assert column(summary.traits, "margin_per_m2")[0] == pytest.approx(
        12.7062 * np.sqrt(residuals @ residuals / 2) / 20  # Student's t, for one degree of freedom.
    )
    assert "not wholly mapped: row 4" in caplog.text and "'Lupinus'" in caplog.text


def test_the_margin_of_field_counts_reaches_flowers_and_sugar(summarize):
    plots = layer([box(0, 0, 10, 10), box(10, 0, 14, 10), box(14, 0, 20, 10)], plot=list("ABC"))
    counts = "plot,species,flowers\nA,Salvia,1100\nB,Salvia,950\nC,Salvia,1950\n"
    summary = summarize(zones=plots, counts=counts, traits="species,sugar_mg_per_flower\nSalvia,0.5\n")
    margin = 4.30265 * np.std([100, -50, -50], ddof=1) / np.sqrt(3) / (40 / 3)
    salvia = summary.maps.iloc[0]
    assert list(salvia[["flowers_low", "flowers_high"]]) == pytest.approx(
        [40 * (100 - margin), 40 * (100 + margin)]
    )
    assert list(salvia[["sugar_mg_low", "sugar_mg_high"]]) == pytest.approx(
        [20 * (100 - margin), 20 * (100 + margin)]
    )
    assert "From 3 field counts, Salvia had 100" in summary.methods


@pytest.mark.parametrize(
    ("columns", "values", "flowers", "sugar"),
    [
        ("heads per m2,sugar mg per head", "5,3", None, 600),
        ("floral units per m2,sugar mg", "5,3", None, 600),
        ("floral units per m2,sugar mg per flower", "5,3", None, None),
        ("heads/m²,florets per head,sugar mg/floret", "5,10,3", 2000, 6000),
        ("flowers per m2,flowers per inflorescence,sugar (mg/inflorescence)", "50,10,3", 2000, 600),
        ("flowers per m2,sugar mg per umbel", "50,3", 2000, None),
    ],
)
def test_a_flower_is_never_taken_for_a_floral_unit(summarize, caplog, columns, values, flowers, sugar):
    table = summarize(traits=f"species,{columns}\nSalvia,{values}\n").maps
    assert column(table, "flowers", species="Salvia") == [pytest.approx(flowers)]
    assert column(table, "sugar_mg", species="Salvia") == [pytest.approx(sugar)]
    assert ("Some rewards are unknown" in caplog.text) == (sugar is None)


@pytest.mark.parametrize(
    "counts",
    [
        f"species,flowers,easting,northing,radius_m\nSalvia,500,{EAST + 4.5},{NORTH - 3},2.9\n",
        'species,flowers,corner 1,corner 2\nSalvia,500,"80, 10","10, 50"\n',
    ],
    ids=["point", "box"],
)
def test_counts_on_marked_plants(summarize, counts):
    assert column(summarize(counts=counts).maps, "flowers") == [pytest.approx(2000), None]


def test_counts_go_with_the_flight_of_their_date(summarize, tmp_path):
    july = paint_map(tmp_path / "july.species.tif", [(box(2, 2, 4, 3), 1)], date="2024-07-01")
    counts = pd.DataFrame({"plot": ["A"], "species": "Salvia", "flowers": 100})
    with pytest.raises(ForageError, match="which flight"):
        summarize(july, zones=PLOTS, counts=counts)
    summary = summarize(july, zones=PLOTS, counts=counts.assign(date="1 July 2024"))
    assert column(summary.traits, "flowers_per_m2") == [pytest.approx(50), None]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"traits": "species,flowers_per_m2\nSalvia,-9\n"}, "row 2: 'flowers_per_m2' is negative"),
        ({"traits": "species,flowers_per_m2\nSalvia,1\nsalvia,2\n"}, "row 3: this species already"),
        ({"traits": "species,flowers_per_m2\nLupinus,1\n"}, "none of the mapped species"),
        ({"traits": "species,height\nSalvia,1\n"}, "has no trait"),
        ({"counts": "plot,species,flowers\nZ,Salvia,1\n"}, "0 zones are named 'Z'"),
        ({"counts": "plot,species,flowers\nA,Salvia,1\nA,Salvia,2\n"}, "already counted"),
        ({"counts": "plot,species,flowers\nA,Salvia,1\nB,Slavia,2\n"}, "is 'Slavia' the map's 'Salvia'"),
        ({"counts": "plot,species,flowers\nA,Salvia,2.5\n"}, "not a number of flowers"),
        ({"counts": "plot,species,flowers\nA,Salvia,12.000\n"}, "thousands or decimals"),
        ({"counts": "species,flowers\nSalvia,1\n"}, "doesn't say where"),
    ],
)
def test_unfit_sheets_are_refused(summarize, sheets, message):
    with pytest.raises(ForageError, match=message):
        summarize(zones=PLOTS, **sheets)
