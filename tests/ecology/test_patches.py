import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from rasterio import Affine

import forage
from forage import ForageError
from forage.ecology import patches as patching
from tests.ecology.scenes import CRSS, EAST, NORTH, UTM, box, disc, paint_map, write_map, write_tiff
from tests.faults import disk_full_at


@pytest.mark.parametrize("crs", CRSS.values(), ids=CRSS)
def test_known_shapes_across_seams(tmp_path, crs):
    # The ring lies over row 512 and column 1024, and a disc sits in its hole.
    ring, inner, far = disc(50, 25, 12) - disc(50, 25, 8), disc(50, 25, 4), disc(15, 13, 5)
    shapes = [(far, 1), (ring, 1), (inner, 2)]
    path = paint_map(tmp_path / "a.species.tif", shapes, (0, 0, 70, 40), crs, gsd_m=0.05)

    found = forage.patches(path).polygons

    assert list(found["species"]) == ["Salvia", "Salvia", "Acmispon"]
    assert list(found["area_m2"]) == pytest.approx([shape.area for shape, _ in shapes], rel=0.005)
    assert list(found["nearest_m"]) == pytest.approx([20, 20, np.nan], rel=0.005, nan_ok=True)
    in_utm = found.to_crs(UTM)
    assert list(in_utm.area) == pytest.approx(list(found["area_m2"]), rel=0.001)
    assert shapely.hausdorff_distance(in_utm.geometry.array, [shape for shape, _ in shapes]).max() < 0.1
    centres = found.set_geometry(shapely.points(found["x"], found["y"]), crs=found.crs).to_crs(UTM)
    assert shapely.distance(centres.geometry.array, [shape.centroid for shape, _ in shapes]).max() < 0.01


def test_mean_probability_is_over_the_patchs_pixels_and_of_its_own_species(tmp_path):
    rng = np.random.default_rng(0)
    codes = np.zeros((700, 90), np.uint8)
    codes[495:533, 7:64], codes[690:, 85:] = 1, 2
    probability = rng.random((3, 35, 5), np.float32)
    write_tiff(tmp_path / "a.probability.tif", probability, Affine(2, 0, EAST, 0, -2, NORTH))
    by_pixel = probability.repeat(20, 1).repeat(20, 2)[:, :700, :90]

    table = forage.patches(write_map(tmp_path / "a.species.tif", codes)).table

    assert list(table["mean_probability"]) == pytest.approx([by_pixel[c][codes == c].mean() for c in (1, 2)])


def test_batches_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(patching, "_RUNS_PER_BATCH", 150)
    codes = np.random.default_rng(1).choice(np.uint8([0, 0, 1, 2, 255]), (50, 60))
    found = forage.patches(write_map(tmp_path / "a.species.tif", codes)).polygons
    assert list(found["patch"]) == list(range(1, len(found) + 1))
    assert list(found.area) == pytest.approx(list(found["area_m2"]))
    assert found["area_m2"].sum() == pytest.approx(np.isin(codes, (1, 2)).sum() * 0.01)
    assert found.is_valid.all() and found["mean_probability"].isna().all()


def test_small_patches_are_left_out_and_are_nobodys_nearest(tmp_path):
    shapes = [(box(1, 1, 2, 2), 1), (box(3, 1, 3.5, 1.5), 1), (box(9, 1, 12, 2), 1)]
    result = forage.patches(paint_map(tmp_path / "a.species.tif", shapes), min_area_m2=1)
    assert list(result.table["nearest_m"]) == pytest.approx([7, 7])
    assert result.too_small == 1


def test_simplifying_keeps_the_measured_area(tmp_path):
    path = paint_map(tmp_path / "a.species.tif", [(disc(20, 20, 10), 1)])
    exact, simple = (forage.patches(path, tmp_path / f"{m}.gpkg", simplify_m=m).polygons for m in (0, 0.2))
    assert simple.count_coordinates()[0] < exact.count_coordinates()[0] / 5
    assert simple.hausdorff_distance(exact)[0] <= 0.2
    assert simple["area_m2"][0] == exact["area_m2"][0]


def test_a_map_without_bloom_gives_an_empty_layer(tmp_path, cli):
    run = cli("patches", paint_map(tmp_path / "a.species.tif", []), "--json")
    assert [row["patches"] for row in json.loads(run.out)["species"]] == [0, 0]
    assert forage.patches(tmp_path / "a.species.tif", overwrite=True).polygons.empty


def test_each_map_of_a_folder_gets_its_patches(tmp_path, cli):
    for name, codes in (("may", [[1, 0, 1]]), ("june", [[1, 1, 1]])):
        write_map(tmp_path / f"{name}.species.tif", codes)
    assert "{map}" in cli("patches", tmp_path, "-o", tmp_path / "all.gpkg").err
    results = json.loads(cli("patches", tmp_path, "--json").out)["results"]
    assert {Path(each["output"]).name: each["patches"] for each in results} == {
        "june.patches.gpkg": 1,
        "may.patches.gpkg": 2,
    }


def test_a_plain_photo_is_measured_in_pixels(tmp_path, cli):
    path = write_map(tmp_path / "a.species.tif", [[1, 1, 0, 0, 0, 1]], crs=None)
    table = forage.patches(path).polygons
    assert (list(table["area_px"]), list(table["nearest_px"])) == ([2, 1], [3, 3])
    run = cli("patches", path, "--min-area-m2", 1, "--overwrite")
    assert run.code == 1 and "--gsd-cm" in run.err


def test_a_geopackage_is_not_replaced_unasked(tmp_path, cli):
    (plots := tmp_path / "plots.gpkg").write_text("mine")
    run = cli("patches", paint_map(tmp_path / "a.species.tif", []), "-o", plots)
    assert run.code == 1 and plots.read_text() == "mine"


def test_the_figure_never_replaces_a_photo(tmp_path):
    (photo := tmp_path / "plot.png").write_text("mine")
    forage.patches(paint_map(tmp_path / "a.species.tif", []), tmp_path / "plot.gpkg", overwrite=True)
    assert photo.read_bytes() == b"mine" and (tmp_path / "plot.patches.png").is_file()


def test_names_stay_text(tmp_path):
    names = ("ground", "=1+1", "<script>", r"$\x$")
    found = forage.patches(write_map(tmp_path / "a.species.tif", [[1, 2, 3]], classes=names)).polygons
    assert tuple(found["species"]) == names[1:]


@pytest.mark.parametrize("share", [0.1, 0.6, 0.98])
def test_a_full_disk_leaves_nothing(tmp_path, share):
    path = write_map(tmp_path / "a.species.tif", np.random.default_rng(0).choice([0, 0, 1, 2], (100, 100)))
    size = forage.patches(path).path.stat().st_size
    with disk_full_at(share * size), pytest.raises(ForageError, match="disk has room"):
        forage.patches(path, tmp_path / "out" / "a.gpkg")
    assert not list((tmp_path / "out").iterdir())
