"""The overlays and tables that `compare` writes."""

import csv
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

from forage import compare
from forage.errors import OutputError
from forage.figures.error_maps import PixelOutcome, blended
from tests.evaluation.maps import labelled, painted, species_map
from tests.labels.scenes import TRANSFORM, labelme, mosaic, square, texture

BLACK, WHITE, PURPLE, RED, GREY = (0, 0, 0), (255, 255, 255), (134, 26, 187), (228, 16, 15), (128, 128, 128)
SHAPES = [square("ground", 0, 0, 200), square("poppy", 110, 50, 40), square("salvia apiana", 20, 120)]
MAPPED = painted((1, 120, 50, 40), (1, 20, 120, 20), (1, 250, 0, 20), (255, 0, 0, 10))
# Ground, found, false alarm, missed, unlabelled, wrong species, no data.
PLACES = [100, 60, 60, 60, 10, 130, 5], [100, 130, 155, 115, 260, 30, 5]


@pytest.fixture
def inputs(ortho):
    return species_map("ortho.species.tif", MAPPED, ortho), labelled("l.json", SHAPES, ortho)


@pytest.fixture
def plain_confusion(monkeypatch):
    """Drawing the matrix takes longer than all the rest."""
    monkeypatch.setattr("forage.evaluation.base.Report.confusion_png", lambda report: b"")


def colours_in(path):
    with rasterio.open(path) as dataset:
        assert (dataset.transform, dataset.crs.to_epsg()) == (TRANSFORM, 32611)
        table = dataset.colormap(1)
        return [table[code][:3] for code in dataset.read(1)[PLACES]]


def everything(folder="comparison"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_overlays_have_the_agreed_colours_in_their_places(inputs):
    result = compare(*inputs)
    *plain, wrong, no_data = colours_in("comparison/ortho.overlay.all-species.tif")
    assert plain == [BLACK, WHITE, PURPLE, RED, GREY]
    assert len({*plain, wrong, no_data}) == 7
    assert colours_in("comparison/ortho.overlay.Poppy.tif") == [*plain, PURPLE, no_data]
    assert colours_in("comparison/ortho.overlay.Salvia_apiana.tif") == [*[BLACK] * 4, GREY, RED, no_data]

    png = np.asarray(Image.open("comparison/ortho.overlay.all-species.png"))
    swatch = np.count_nonzero((png == PURPLE).all(axis=2)) - result.flower.fp
    assert 0 < swatch == np.count_nonzero((png == RED).all(axis=2)) - result.flower.fn
    assert set(result.files) == set(everything())
    assert "<img" in result._repr_html_()


def test_the_blend_shows_the_photo_where_nothing_is_wrong(inputs, plain_confusion):
    compare(*inputs)
    with rasterio.open("comparison/ortho.blended.Poppy.tif") as dataset:
        assert dataset.transform == TRANSFORM
        blend = dataset.read().transpose(1, 2, 0)
    np.testing.assert_array_equal(blend[150:, 50:200], texture()[150:, 50:200])
    np.testing.assert_allclose(blend[60, 115], 0.75 * np.array(RED) + 0.25 * texture()[60, 115], atol=1.5)


def test_a_photo_that_is_gone_leaves_the_flat_overlays(ortho, inputs, plain_confusion):
    ortho.unlink()
    names = [path.name for path in compare(*inputs).files]
    assert "ortho.overlay.Poppy.png" in names
    assert not any("blended" in name for name in names)


def test_a_large_map_is_shrunk_and_gets_close_ups_of_its_errors(monkeypatch, inputs, plain_confusion):
    for name, value in ("PREVIEW_PX", 60), ("_CLOSE_UPS_ABOVE_PX", 120):
        monkeypatch.setattr(f"forage.evaluation.overlays.{name}", value)
    Path("ortho.tif").unlink()
    result = compare(*inputs)

    def missed_in(name):
        red = (np.asarray(Image.open(f"comparison/ortho.{name}.png")) == RED).all(axis=2)
        return np.count_nonzero(red) - 16 * 16  # the legend's swatch

    assert missed_in("overlay.all-species") == result.flower.fn / 25
    assert missed_in("close-ups") == result.flower.fn


def test_the_confusion_sheet_has_labels_in_rows(inputs, plain_confusion):
    compare(*inputs, overlays=False)
    header, *rows = csv.reader(Path("comparison/ortho.confusion.csv").read_text().splitlines())
    assert header[1:] == ["ground", "Poppy", "Salvia apiana"]
    assert rows == [
        ["ground", "37500", "400", "0"],
        ["Poppy", "400", "1200", "0"],
        ["Salvia apiana", "0", "400", "0"],
    ]


def test_species_names_stay_text(ortho):
    names = ["=1+1", "../<b>$x^$", "a/b", "A?B", "all species"]
    found = species_map(
        "m.tif", painted(*((n, 30 * n, 0, 20) for n in range(1, 6))), ortho, ["ground", *names]
    )
    result = compare(found, labelled("l.json", [square(names[0], 30, 0)], ortho))
    assert len({path.name.casefold() for path in Path("comparison").glob("m.overlay.*.tif")}) == 6
    assert all(path.parent == Path("comparison") for path in result.files)
    assert "<b>" not in result._repr_html_()
    assert "\n'=1+1," in Path("comparison/m.confusion.csv").read_text()


def test_a_rerun_replaces_its_own_files_and_leaves_none_stale(ortho, inputs, plain_confusion):
    compare(*inputs)
    notes = Path("comparison/notes.txt")
    notes.write_text("mine")
    result = compare(inputs[0], labelled("l.json", SHAPES[:2], ortho))
    assert set(everything()) == {*result.files, notes}
    assert not list(Path("comparison").glob("*Salvia*"))


def test_a_moved_project_is_compared_as_before(monkeypatch, plain_confusion):
    picture = mosaic(Path("project/ortho.tif"))
    species_map("project/maps/ortho.species.tif", MAPPED, picture, SOURCE_FROM_MAP="../ortho.tif")
    labelme(Path("project/l.json"), SHAPES, picture=False, imagePath="ortho.tif")
    monkeypatch.chdir("project")
    before = compare("maps", "l.json").to_dict()
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("moved")))
    assert compare("maps", "l.json").to_dict() == before


@pytest.mark.parametrize("colour", [RED, PURPLE, (70, 100, 55), (255, 190, 0)])
def test_errors_on_a_photo_differ_in_pattern_whatever_its_colour(colour):
    def pattern(outcome):
        grey = blended(np.full((12, 12, 3), colour, np.uint8), np.full((12, 12), outcome, np.uint8)).mean(
            axis=2
        )
        return np.sign(((grey - np.median(grey)) / 60).astype(int)).tobytes()

    errors = PixelOutcome.FALSE_POSITIVE, PixelOutcome.FALSE_NEGATIVE, PixelOutcome.WRONG_SPECIES
    assert len(set(map(pattern, errors))) == 3


def test_other_inputs_results_are_never_replaced_unasked(ortho, inputs, plain_confusion):
    compare(*inputs)
    before = everything()
    august = mosaic(Path("august/ortho.tif"), seed=1)
    others = (
        species_map("august/ortho.species.tif", MAPPED, august),
        labelled("august/l.json", SHAPES[:2], august),
    )
    folders = [
        compare(*pair).files[0].parent
        for pair in (others, (inputs[0], labelled("b/l.json", SHAPES[:2], ortho)), others)
    ]
    assert [folder.name for folder in folders] == ["ortho-vs-l", "ortho-vs-l-2", "ortho-vs-l"]
    assert before.items() <= everything().items()
    assert compare(*others, overwrite=True).files[0].parent == Path("comparison")


def test_a_failure_while_drawing_leaves_the_earlier_results_whole(
    monkeypatch, ortho, inputs, plain_confusion
):
    compare(*inputs)
    before = everything()

    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("forage.evaluation.overlays.with_legend", full_disk)
    with pytest.raises(OutputError, match="No space"):
        compare(inputs[0], labelled("l.json", SHAPES[:2], ortho))
    assert everything() == before
