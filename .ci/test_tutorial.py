"""Apart from the other tests, because it trains a model of its own."""

import os
import re
import sys
from pathlib import Path

import nbformat
import pandas as pd
from nbclient import NotebookClient

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.ipynb"


def test_the_tutorial_runs_from_mosaic_to_hive_table(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    notebook = nbformat.read(TUTORIAL, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in code), "store the notebook with its outputs"
    assert not any(re.search(r"(from|import) forage\.", cell.source) for cell in code), (
        "use public names only"
    )

    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()

    hives = pd.read_csv(tmp_path / "forage-demo/tutorial/summary/hives.csv").set_index(["hive", "species"])
    sugar = hives["weighted_sugar_mg"].unstack("hive")
    assert sugar.loc["yarrow"].isna().all()
    assert sugar["Oak"].sum() > sugar["Pond"].sum() > 0
