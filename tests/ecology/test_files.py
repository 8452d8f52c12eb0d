import json
import shutil
import warnings

import geopandas as gpd
import openpyxl
import pandas as pd
import pytest

import forage
from forage.ecology import workbook
from forage.ecology.summary import _change_figure
from tests.ecology.scenes import box, flight, layer, paint_map
from tests.estimation.studies import fill_in, flown


def test_zones_keep_their_own_columns_in_every_format(tmp_path):
    path = paint_map(tmp_path / "a.species.tif", [(box(0, 0, 2, 1), 1)])
    own = {"zone": ["1-2", "007"], "Species": ["=A1", "Łubin"], "fid": [7, 7], "depth": [0.5, None]}
    plots = layer(
        [box(0, 0, 5, 5), box(5, 0, 9, 5)], mown=pd.to_datetime(["2024-05-01", None], utc=True), **own
    )

    forage.summarize(path, out := tmp_path / "out", zones=plots)

    assert list(pd.read_csv(out / "zones.csv").columns[-3:]) == ["zone_Species", "zone_fid", "depth"]
    assert (out / "zones.csv").read_bytes().startswith(b"\xef\xbb\xbf")  # Or Excel garbles the Ł.
    assert ",FALSE," in (out / "zones.csv").read_text("utf-8")  # Which R reads as logical, unlike "False".
    shapes = gpd.read_file(out / "zones.gpkg")
    assert list(shapes["zone_Species"]) == ["=A1", "=A1", "Łubin", "Łubin"]
    assert list(shapes["area_m2"].round(6)) == [2, 0, 0, 0] and list(shapes.area) == [25, 25, 20, 20]
    header, *rows = openpyxl.load_workbook(out / "tables.xlsx")["zones"].iter_rows()
    cells = {heading.value: cell for heading, cell in zip(header, rows[0], strict=True)}
    assert [(cells[name].value, cells[name].data_type) for name in ("zone", "zone_Species", "area_m2")] == [
        ("1-2", "s"),
        ("=A1", "s"),
        (2, "n"),
    ]


def test_vector_figures_show_doubt_and_no_script_becomes_boxes(tmp_path):
    for month, share in ((5, 0), (6, 0.8)):
        flight(
            tmp_path,
            f"2024-0{month}-01",
            20,
            20,
            "野原",
            classes=("ground", "蒲公英", "ดอกไม้"),
            unfamiliar_share=share,
        )

    with warnings.catch_warnings(action="error", category=UserWarning):  # of missing glyphs
        forage.summarize(tmp_path, out := tmp_path / "out")

    assert (out / "season.pdf").read_bytes().startswith(b"%PDF")
    assert "doubtful" in (out / "season.svg").read_text("utf-8")
    assert "80% unfamiliar" in (out / "maps.svg").read_text("utf-8")


def test_methods_state_this_studys_own_facts_and_no_others(tmp_path):
    path = flight(
        tmp_path, "2024-05-01", 20, 0, model="hill.forage", model_sha256="a" * 64, forage_version="0.2"
    )
    scores = [{"name": "Salvia", "iou": 0.614, "precision": 0.7, "recall": 0.83}]
    record = {
        "kind": "windows",
        "labelled": [{"name": "Salvia", "pixels": 12345, "plants": 41, "pictures": 3}],
        "validation": {"split": "picture", "fold_mean_iou": [0.6, 0.6, 0.6], "species": scores},
    }
    (tmp_path / "Ridge-2024-05-01.summary.json").write_text(json.dumps({"model_record": record}))

    text = forage.summarize(path, None, grid_m=12, breaks_percent=[0, 30]).methods

    stated = [
        "10 cm",
        "2024-05-01",
        "hill (aaaaaaaa)",
        "3-fold",
        "cells of 12 m",
        "0, 30 and 100%",
        "No checks",
    ]
    assert [fact for fact in stated if fact not in text] == []
    assert "| Salvia | 3 | 41 | 12,345 | 0.70 | 0.83 | 0.61 |" in text
    assert [
        word for word in ("Daubenmire", "hive", "habitat", "season", "bloom", "References") if word in text
    ] == []


def test_a_moved_project_is_summarized_again_and_adjusted_results_are_not_replaced_unasked(tmp_path):
    path, truth = flown(tmp_path / "study/maps", "june", "2024-06-01")
    fill_in(forage.sample(path, tmp_path / "study/checks"), truth)
    forage.summarize(path, tmp_path / "study/summary", estimates=tmp_path / "study/checks")
    moved = shutil.move(tmp_path / "study", tmp_path / "laptop")

    with pytest.raises(forage.ForageError, match="--estimates for june"):
        forage.summarize(moved / "maps", moved / "summary")
    forage.summarize(moved / "maps", moved / "summary", estimates=moved / "checks")

    assert set(pd.read_csv(moved / "summary/maps.csv")["basis"]) == {"adjusted"}


def test_a_workbook_holds_any_text_and_goes_on_in_another_sheet(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "SHEET_ROWS", 3)
    monkeypatch.setattr(workbook, "_BATCH_ROWS", 2)
    table = pd.DataFrame(
        {
            "=name": [" <a> & b", "bell\a", None, "007"],
            "area": [0.1 + 0.2, None, float("inf"), -1e-7],
            "seen": pd.array([True, False, None, True], "boolean"),
            "n": pd.array([1, None, 0, 7], "Int64"),
        }
    )

    workbook.write_workbook(path := tmp_path / "a.xlsx", {"zones": table, "gaps": table[:0]})

    header = tuple(table.columns)
    assert {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(path)} == {
        "zones": [header, (" <a> & b", 0.3, True, 1), ("bell ", None, False, None), (None, "inf", None, 0)],
        "zones 2": [header, ("007", -1e-7, True, 7)],
        "gaps": [header],
    }


def test_changes_of_many_flights_fit_a_page_and_zones_of_one_name_stay_apart(tmp_path):
    classes = ("ground", *"ABCDE")
    for month in range(3, 8):
        flight(tmp_path, f"2024-0{month}-01", month, 20, classes=classes, gsd_m=1)
    plots = layer([box(0, 0, 25, 40), box(25, 0, 60, 40)], plot=["same", "same"])
    summary = forage.summarize(tmp_path, None, zones=plots)

    figure = _change_figure(summary, summary.change.assign(low=-1.0, high=1.0))()

    assert len(figure.axes[0].get_yticks()) == 4 * 3 and figure.get_figheight() < 9
