"""Check squares, and the counts that they adjust."""

import cv2
import numpy as np
import pandas as pd
import pytest

import forage
from forage import ForageError
from forage.estimation.checks import open_checks
from forage.estimation.estimator import CountedSquares
from forage.estimation.squares import sequential_poisson, square_sizes
from forage.study import Study
from forage.tables.schemas import SpeciesTable
from forage.zones import read_zones
from tests.ecology.scenes import box, layer, write_map
from tests.mapping.rules import add_blooms

SIDE_PX = 3000
NOTHING = np.empty(0, int)


@pytest.fixture
def meadow(tmp_path):
    """A map of two counted species that finds 70% of their clumped blooms, and their (code, column, row)."""
    rng = np.random.default_rng(0)
    clumps = np.column_stack([rng.integers(1, 3, 150), rng.uniform(0, SIDE_PX, (150, 2))])
    blooms = clumps.repeat(20, axis=0)
    blooms[:, 1:] = (blooms[:, 1:] + rng.normal(0, 40, (3000, 2))) % SIDE_PX
    path = write_map(tmp_path / "a.species.tif", np.zeros((SIDE_PX, SIDE_PX)), gsd_m=0.01)
    add_blooms(path, blooms[rng.random(3000) < 0.7].tolist())
    return path, blooms


def count_in(sample, blooms):
    """Answer each square that has no answer yet."""
    sheet = pd.read_csv(sample.sheet)
    for index, name in sheet["point"][sheet["count"].isna()].items():
        (top, bottom), (left, right) = sample.design.checks[name].window.toranges()
        code = sample.design.classes.index(sheet["species"][index])
        inside = (blooms >= (code, left, top)) & (blooms < (code + 1, right, bottom))
        sheet.loc[index, "count"] = inside.all(axis=1).sum()
    sheet.to_csv(sample.sheet, index=False)
    return sheet


def test_intervals_hold_93_to_99_times_in_100_and_the_map_halves_them():
    rng = np.random.default_rng(0)
    truth = rng.poisson(rng.gamma(0.6, 10, 2000))
    mapped = rng.binomial(truth, 0.8) + rng.poisson(0.1 + 0.05 * truth)
    sizes = square_sizes(np.ones(2000), mapped[:, None])
    draws = [sequential_poisson(rng.random(2000), sizes, 40, NOTHING) for _ in range(2000)]
    drawn = np.array([chosen for chosen, _ in draws])
    chances = np.array([every[chosen] for chosen, every in draws])

    total = CountedSquares(truth[drawn], mapped[drawn], chances, np.ones(drawn.shape)).total(mapped.sum())

    assert 0.93 <= np.mean((total.low <= truth.sum()) & (truth.sum() <= total.high)) <= 0.99
    assert total.value.mean() == pytest.approx(truth.sum(), rel=0.005)
    assert (1 / chances).sum(axis=1).mean() == pytest.approx(2000, rel=0.015)
    without_map = 2000 * np.average(truth[drawn], axis=1, weights=1 / chances)
    assert np.median(total.high - total.low) < 1.96 * without_map.std()


def test_adding_squares_for_another_purpose_keeps_weights_unbiased():
    rng = np.random.default_rng(0)
    first, second = np.ones(100), np.where(np.arange(100) < 20, 9.0, 1)
    weights = np.zeros(100)
    for randoms in rng.random((4000, 100)):
        earlier, earlier_chances = sequential_poisson(randoms, first, 15, NOTHING)
        added, chances = sequential_poisson(randoms, second, 10, earlier)
        weights[earlier] += 1 / np.maximum(chances, earlier_chances)[earlier]
        weights[added] += 1 / chances[added]
    assert [weights[:20].mean(), weights[20:].mean()] == pytest.approx([4000, 4000], rel=0.02)


def test_from_squares_to_adjusted_counts_of_a_flight_and_its_groups(meadow):
    path, blooms = meadow
    halves = {
        "zones": layer([box(0, 0, 14, 30), box(14, 0, 30, 30)], side=["west", "east"]),
        "group_field": "side",
    }
    first = forage.sample(path)
    assert (len(first.design.points), len(first.design.squares)) == (0, 40)
    assert first.design.rule == "petals"
    answered = count_in(first, blooms)
    more = forage.sample(path, squares=90, **halves)
    assert list(pd.read_csv(more.sheet)["count"].dropna()) == list(answered["count"])
    count_in(more, blooms)

    result = forage.estimate(more.folder)

    assert "from 90 check squares" in str(result)
    for code, row in enumerate(result.table.itertuples(), 1):
        assert row.mapped_count < row.count_low < (blooms[:, 0] == code).sum() < row.count_high
    study = Study([forage.open_map(path)], SpeciesTable())
    totals = study.measure(study.maps, read_zones(halves["zones"], None, study.maps))
    west = ((blooms[:, 0] == 1) & (blooms[:, 1] < 1400)).sum()
    assert result.adjust(study, totals, "count").value[0, 0] == pytest.approx(west, rel=0.1)


def test_counting_every_square_gives_the_truth_exactly(meadow):
    path, blooms = meadow
    count_in(sample := forage.sample(path, squares=2000), blooms)
    table = forage.estimate(sample.folder).table
    for name in ("count", "count_low", "count_high"):
        assert list(table[name]) == pytest.approx(np.bincount(blooms[:, 0].astype(int))[1:])


def test_a_small_flight_gets_squares_enough_to_adjust_its_summary(tmp_path):
    blooms = np.column_stack([np.ones(40), np.random.default_rng(0).uniform(0, 900, (40, 2))])
    path = write_map(tmp_path / "a.species.tif", np.zeros((900, 900)), gsd_m=0.01)
    add_blooms(path, blooms[:30].tolist(), counted=["Salvia", "Acmispon"])
    count_in(sample := forage.sample(path), blooms)
    summary = forage.summarize(path, None, estimates=sample.sheet)
    assert summary.maps["count"][0] == pytest.approx(40)
    assert "No area in the tables was adjusted. There are adjusted counts" in summary.methods


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("count", "", "Write the count, or 0"),
        ("count", "2.5", "no count of blooms"),
        ("count", "-1", "no count of blooms"),
        ("count", "1,200", "no count of blooms"),
        ("species", "7", "its species must stay one of Salvia, Acmispon"),
    ],
)
def test_a_square_without_a_plain_count_is_refused(meadow, name, text, message):
    sample = forage.sample(meadow[0])
    sheet = count_in(sample, meadow[1]).astype(str)
    sheet.loc[3, name] = text
    with pytest.raises(ForageError, match=message):
        forage.estimate(sheet, sample=sample.folder)


def test_blooms_edited_since_they_were_sampled_adjust_nothing(meadow):
    path, blooms = meadow
    count_in(sample := forage.sample(path), blooms)
    raster = path.read_bytes()
    add_blooms(path, blooms.tolist())
    path.write_bytes(raster)
    with pytest.raises(ForageError, match="edited or lost since"):
        forage.summarize(path, None, estimates=sample.sheet)
    with pytest.raises(ForageError, match="edited or lost since"):
        forage.sample(path, squares=50)


def test_running_again_on_a_tiny_map_adds_nothing(tmp_path):
    codes = np.zeros((600, 700))
    codes[0, :3] = 1
    add_blooms(write_map(tmp_path / "a.species.tif", codes), [(1, 1, 0)])
    first = forage.sample(tmp_path).design
    assert len(first.squares) == 16
    assert forage.sample(tmp_path).design == first


def test_a_square_is_framed_in_its_picture_and_answered_one_at_a_time(tmp_path):
    photo = np.zeros((600, 700, 3), np.uint8) + np.arange(700, dtype=np.uint8)[:, None] % 2 + 60
    photo[580:590, 600:620] = 255
    cv2.imwrite(str(tmp_path / "a.png"), photo)
    path = write_map(tmp_path / "a.species.tif", np.zeros((600, 700)), gsd_m=0.01)
    add_blooms(path, [(1, 610, 585)])
    checks = open_checks(forage.sample(path, points=10, image=tmp_path / "a.png").folder)
    *_, corner = sorted(
        (each for each in checks.checks() if each.is_square), key=lambda each: each.window.flatten()
    )
    assert corner.window.flatten() == (576, 576, 124, 24)
    assert cv2.imread(str(corner.picture))[3 * (32 + 9), 3 * (32 + 34)].min() > 240

    for answer in ({"Salvia": 3}, "unsure", None):
        checks.answer(corner.name, answer)
        assert [each.answer for each in checks.checks() if each.name == corner.name] == [answer]
    with pytest.raises(ForageError, match="is no answer"):
        checks.answer(corner.name, {"Salvia": -1})
