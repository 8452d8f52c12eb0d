import json
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pandas as pd
import pytest
from rasterio import Affine
from scipy.stats import chisquare

import forage
from forage import ForageError
from forage.classes import RULES
from forage.estimation import points as strata
from forage.estimation.checks import open_checks
from forage.estimation.design import Domain
from forage.estimation.estimator import StratifiedCounts
from forage.estimation.points import (
    PixelFrame,
    Strata,
    allocate,
    planned_margins,
    points_needed,
    usual_points,
)
from tests.ecology.scenes import CLASSES, EAST, NORTH, column, write_map, write_tiff
from tests.estimation.studies import fill_in


def rare_species(missed_whole=0.5):
    """Truth and map of 200 plants that cover 0.5%, at precision and recall 0.7.

    Of what is missed, a share is whole plants with nothing in the map to show for them, and the rest is rims.
    """
    truth, mapped = np.zeros((2, 2000, 2000), np.uint8)
    places = 40 * np.column_stack(np.divmod(np.random.default_rng(0).permutation(2500), 50))
    found = 200 - round(60 * missed_whole)
    for number, (row, col) in enumerate(places[:260]):
        plant = np.s_[row : row + 10, col : col + 10]
        truth[plant] = number < 200
        mapped[plant] = number < found or number >= 200
        if number < 2 * (found - 140):
            mapped[row : row + 5, col : col + 10] = 0
    return truth, mapped


@pytest.mark.parametrize("missed_whole", [0, 0.5, 1])
def test_intervals_hold_a_rare_species_93_to_99_times_in_100(tmp_path, missed_whole):
    truth, mapped = rare_species(missed_whole)
    assert (truth.mean(), mapped.mean(), truth[mapped == 1].mean()) == (0.005, 0.005, 0.7)
    species_map = forage.open_map(write_map(tmp_path / "a.species.tif", mapped, classes=CLASSES[:2]))
    stratum_of = Strata(species_map, CLASSES[:2]).read(species_map.grid.whole)
    sizes = np.bincount(stratum_of.ravel())[None]
    truths = [truth[stratum_of == stratum] for stratum in range(3)]
    (points,) = allocate(sizes, usual_points(sizes, 0.25))
    assert points.sum() <= 600

    hits = np.random.default_rng(0).binomial(points, [pixels.mean() for pixels in truths], (4000, 3))
    cover = StratifiedCounts(
        np.stack([points - hits, hits], axis=-1), sizes[0] / sizes.sum(), np.array([0, 0, 1])
    ).area(1)

    assert 0.93 <= np.mean((cover.low <= 0.005) & (cover.high >= 0.005)) <= 0.99
    assert cover.value.mean() == pytest.approx(0.005, rel=0.05)


def test_points_are_uniform_within_strata_that_ignore_block_seams(tmp_path, monkeypatch):
    monkeypatch.setattr(strata, "_BLOCK_PX", 64)
    codes = np.zeros((100, 200), np.uint8)
    codes[50:64, 120:128], codes[:, :20] = 1, 255
    probability = np.zeros((3, 5, 10), np.float32)
    probability[0], probability[0, 4, 9] = 1, 0.8
    write_tiff(tmp_path / "a.probability.tif", probability, Affine(2, 0, EAST, 0, -2, NORTH))
    expected = np.zeros(codes.shape, int)
    expected[40:74, 110:138] = expected[80:, 180:] = 1
    expected[codes == 1], expected[codes == 255] = 2, -1

    layers = Strata(forage.open_map(write_map(tmp_path / "a.species.tif", codes)), CLASSES)
    frame = PixelFrame([layers], [Domain(kind="flight", name="a", parts={0: None})])
    points = frame.draw(np.array([[3000, 100, 112, 0]]), np.random.default_rng(0))
    columns, rows, stratum = np.transpose([(each.column, each.row, each.stratum) for each in points])

    assert list(frame.sizes[0]) == [(expected == code).sum() for code in range(4)]
    assert (expected[rows, columns] == stratum).all()
    assert len(set(zip(rows, columns, strict=True))) == 3212
    by_column = (expected == 0).sum(axis=0)[20:]
    drawn = np.bincount(columns[stratum == 0], minlength=200)[20:]
    assert chisquare(drawn, 3000 * by_column / by_column.sum()).pvalue > 0.01


def test_the_points_said_to_be_needed_give_the_margin_asked_for():
    sizes = np.array([9_000_000, 500_000, 400_000, 0, 100_000])
    needed = points_needed(sizes[None], allocate(sizes[None], 5000) / 5000, 0.3)
    (points,) = allocate(sizes[None], int(np.nanmax(needed)))
    assert points.sum() == np.nanmax(needed) and points[3] == 0 and np.isnan(needed[1])
    assert planned_margins(sizes, points)[2] == pytest.approx(0.3, rel=0.02)

    # The planned map: precision and recall 0.7, and a tenth of the misses in clear ground.
    truly = np.array([3_000, 27_000, 0, 70_000]) / sizes[sizes > 0]
    hits = np.random.default_rng(0).binomial(points[sizes > 0], truly, (4000, 4))
    counts = np.stack([points[sizes > 0] - hits, hits], axis=-1)
    area = StratifiedCounts(counts, sizes[sizes > 0] * 1.0, np.array([0, 0, 0, 1])).area(1)
    assert np.median(area.high - area.low) / 2 / 100_000 == pytest.approx(0.3, rel=0.1)


@pytest.fixture
def survey(tmp_path):
    """A map that finds half of the Salvia, and its truth."""
    truth = np.zeros((300, 400), np.uint8)
    truth[:100, :100], truth[200:, 300:] = 1, 2
    mapped = truth.copy()
    mapped[50:100, :100] = 0
    return write_map(tmp_path / "a.species.tif", mapped), truth


def test_from_sample_to_adjusted_summary(survey, cli, tmp_path):
    path, truth = survey
    sample = forage.sample(path, points=600)
    fill_in(sample, truth)

    salvia = json.loads(cli("estimate", sample.sheet, "--json").out)["classes"]["Salvia"]
    assert salvia["mapped_m2"] == pytest.approx(50)
    assert 60 < salvia["low_m2"] < 100 < salvia["high_m2"] < 160
    assert salvia["precision"] == 1 and salvia["recall_low"] < 0.5 < salvia["recall_high"]
    assert list(pd.read_csv(sample.folder / "checks.estimate.csv")["species"]) == list(CLASSES)

    other = write_map(tmp_path / "b.species.tif", truth)
    table = forage.summarize([path, other], None, estimates=sample.sheet).maps
    assert column(table, "basis", species="Salvia") == ["adjusted", "unadjusted"]
    assert column(table, "area_m2", species="Salvia") == pytest.approx([salvia["area_m2"], 100])
    assert column(table, "low_m2", species="Salvia") == [salvia["low_m2"], None]
    with pytest.raises(ForageError, match="none of these maps"):
        forage.summarize(other, None, estimates=[forage.estimate(sample.sheet)])


def test_classes_that_a_species_table_joins_are_estimated_as_one(survey):
    path, truth = survey
    fill_in(sample := forage.sample(path), truth)
    joined = pd.DataFrame({"species": ["sage"], "aliases": ["Salvia; Acmispon"]})
    apart = forage.estimate(sample.sheet)

    table = forage.summarize(path, None, estimates=sample.sheet, species=joined).maps

    assert column(table, "area_m2", species="sage") == pytest.approx([apart.table["area_m2"][1:].sum()])
    pd.testing.assert_frame_equal(forage.summarize(path, None, estimates=apart, species=joined).maps, table)


def test_calibrated_flowers_are_not_adjusted_twice(survey):
    path, truth = survey
    fill_in(sample := forage.sample(path), truth)
    counts = pd.DataFrame([{"species": "Salvia", "flowers": 900, "x1": 0, "y1": 0, "x2": 100, "y2": 100}])
    table = forage.summarize(path, None, estimates=sample.sheet, counts=counts).maps
    assert column(table, "flowers", species="Salvia") == [pytest.approx(900)]


def test_the_sheet_hides_the_answer_is_seeded_and_is_never_lost(survey, cli, tmp_path):
    path, truth = survey
    sheet = forage.sample(path).sheet
    assert "Salvia" not in sheet.read_text() and "ground" not in sheet.read_text()
    rows = pd.read_csv(sheet)
    assert np.count_nonzero(np.diff(truth[rows["row"], rows["column"]])) > len(rows) / 3
    assert forage.sample(path, tmp_path / "again").sheet.read_text() == sheet.read_text()
    sheet.write_text("hours of work")
    assert cli("sample", path).code == 1 and sheet.read_text() == "hours of work"


def test_each_picture_is_centred_on_its_point(tmp_path, browser):
    noise = np.random.default_rng(0).integers(20, 240, (320, 250, 3))
    cv2.imwrite(str(tmp_path / "a.png"), noise.astype(np.uint8))
    names = ("ground", "<script>alert(1)</script>")
    path = write_map(tmp_path / "a.species.tif", noise[..., 0] > 230, crs=None, classes=names)

    sample = forage.sample(path, points=30, image=tmp_path / "a.png", rule="petals")

    for point in sample.points.itertuples():
        picture = cv2.imread(str(sample.folder / point.picture))
        middle = len(picture) // 2
        assert abs(picture[middle, -middle - 1] - noise[point.row, point.column]).max() < 25
    page = browser(sample.folder / "points.html")
    assert names[1] in page.inner_text("ul")
    assert RULES["petals"] in page.inner_text(".rule")
    assert page.evaluate("document.images[0].naturalWidth") == picture.shape[1]


def test_answers_saved_one_at_a_time_from_two_places_all_reach_the_sheet(survey):
    path, truth = survey
    sample = forage.sample(path, points=40)
    rows = pd.read_csv(sample.sheet).assign(longitude=-117.25, observer="Ana, 2nd")
    rows.to_csv(sample.sheet, index=False)
    tabs = open_checks(sample.folder), open_checks(sample.folder)
    answers = {each.name: CLASSES[truth[each.window.toslices()].item()] for each in tabs[0].checks()}

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda tab, name: tab.answer(name, answers[name]), tabs * 20, answers))

    pd.testing.assert_frame_equal(pd.read_csv(sample.sheet), rows.assign(species=list(answers.values())))
    tabs[0].answer("P0002", None)
    assert [each.name for each in tabs[1].checks() if each.answer is None] == ["P0002"]
    for name, answer in (("P0002", "Slavia"), ("P0002", {"Salvia": 1}), ("P0041", "ground")):
        with pytest.raises(ForageError, match="is no answer"):
            tabs[0].answer(name, answer)


def test_answers_as_people_write_them(survey):
    path, truth = survey
    sample = forage.sample(path, points=200)
    clean = forage.estimate(fill_in(sample, truth), sample=sample.folder).table
    typed = fill_in(sample, truth, ("No flower", " SALVIA", "ACGL")).sort_values("species")
    aliases = pd.DataFrame({"code": ["ACGL"], "species": ["Acmispon"]})
    pd.testing.assert_frame_equal(forage.estimate(typed, sample=sample.folder, species=aliases).table, clean)

    sheet = fill_in(sample, truth)
    sheet.loc[:1, "species"] = ["unsure", "other"]
    result = forage.estimate(sheet, sample=sample.folder)
    assert result.unsure == 1 and column(result.table, "points", species="other flowers") == [1]
    assert result.table["area_m2"].sum() == pytest.approx(1200)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda sheet: sheet.assign(species=sheet["species"].mask(sheet.index > 9)), "190 of 200 have none"),
        (lambda sheet: sheet.replace("Salvia", "Slavia"), "'Slavia' is none of the map's classes"),
        (lambda sheet: sheet[3:], "lacks 3 of the sample's points"),
        (lambda sheet: pd.concat([sheet, sheet[:1]]), "P0001 is on 2 rows"),
        (lambda sheet: sheet.assign(sample="s0000000"), "is from the sample 's0000000'"),
        (lambda sheet: sheet.replace("Acmispon", "unsure"), "no area can be estimated"),
        (lambda sheet: sheet[["species", "column", "row"]], "Only the random points"),
    ],
)
def test_a_sheet_that_would_bias_the_estimate_is_refused(survey, spoil, message):
    sample = forage.sample(survey[0], points=200)
    with pytest.raises(ForageError, match=message):
        forage.estimate(spoil(fill_in(sample, survey[1])), sample=sample.folder)


def test_hand_picked_polygons_get_no_interval(cli, tmp_path):
    run = cli("estimate", tmp_path / "labels.gpkg")
    assert run.code == 1 and "Only the random points" in run.err
