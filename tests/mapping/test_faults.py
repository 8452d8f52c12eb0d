"""What happens to jobs on shared machines, done to real processes."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import forage
from forage.errors import OutputError
from tests.faults import disk_full_at
from tests.mapping.rules import ColourRule, GatedRule, colour_model, wait_for
from tests.raster.scenes import ragged, scene

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")

ROOT = Path(__file__).parents[2]
EXPECTED = ColourRule().predict(scene(), ragged()).species
GATED_COMMAND = """
import signal, sys, forage.cli, forage.mapping.map
from tests.mapping.rules import GatedRule, colour_model
signal.signal(signal.SIGINT, signal.default_int_handler)
forage.mapping.pipeline.BLOCK_PX = 240
model = colour_model(GatedRule(gate="gate"), gsd_m=float(sys.argv[1]))
forage.mapping.map.load_model = lambda path: model
sys.argv[1:2] = "map", "--threads", "1"
forage.cli.main()
"""


@pytest.fixture
def start():
    """Start ``forage map`` in a process that stops at its third block until gate/open exists."""
    Path("gate").mkdir()
    processes = []

    def start(*arguments, gsd_m=0.01, **environment):
        with Path(f"stderr-{len(processes)}").open("w") as log:
            command = [sys.executable, "-c", GATED_COMMAND, str(gsd_m), *map(str, arguments)]
            environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]), **environment}
            processes.append(
                subprocess.Popen(command, stderr=log, stdout=subprocess.DEVNULL, env=environment)
            )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def stopped_midway(process):
    wait_for(lambda: Path(f"gate/waiting-{process.pid}").exists() or process.poll() is not None)
    assert process.poll() is None, Path("stderr-0").read_text()
    return process


def contents(pattern="*"):
    return {path.name: path.read_bytes() for path in Path("maps").glob(pattern)}


@pytest.mark.parametrize("sign", ["SIGKILL", "SIGINT", "SIGTERM"])
def test_after_a_kill_earlier_results_are_whole_and_a_rerun_completes(mosaic, model, start, sign):
    forage.map(mosaic(), model, site="earlier")
    before = contents()
    job = stopped_midway(start("ortho.tif"))
    assert len(contents()) > len(before)
    job.send_signal(signal.Signals[sign])
    # The gate stays shut, so the block in hand never ends.
    assert job.wait(60) == {"SIGKILL": -9, "SIGINT": 130, "SIGTERM": 143}[sign]
    assert contents("[!.]*" if sign == "SIGKILL" else "*") == before
    assert "Traceback" not in Path("stderr-0").read_text()

    np.testing.assert_array_equal(forage.map("ortho.tif", model).read(), EXPECTED)
    assert contents().keys() == before.keys()


def test_a_killed_batch_resumes_where_it_was(mosaic, start):
    paths = [mosaic("a.tif", size=(100, 100)), mosaic("b.tif"), mosaic("c.tif", seed=1)]
    job = stopped_midway(start(*paths))
    job.kill()
    job.wait()
    assert {name.split(".")[0] for name in contents("[!.]*")} == {"a"}

    Path("gate/open").touch()
    model = colour_model(GatedRule(gate="gate"), gsd_m=0.01)
    resumed = forage.map(paths, model)
    assert [outcome.status for outcome in resumed.outcomes] == ["up to date", "mapped", "mapped"]
    for found, fresh in zip(resumed, forage.map(paths, model, "fresh"), strict=True):
        np.testing.assert_array_equal(found.read(), fresh.read())


def test_jobs_aimed_at_one_output_take_turns(mosaic, start):
    first = stopped_midway(start(mosaic("may/ortho.tif")))
    others = [start("may/ortho.tif"), start(mosaic("june/ortho.tif", seed=1))]
    wait_for(lambda: all("Waiting for another job" in Path(f"stderr-{n}").read_text() for n in (1, 2)))
    Path("gate/open").touch()
    assert [job.wait() for job in (first, *others)] == [0, 0, 0]
    assert "up to date" in Path("stderr-1").read_text()
    np.testing.assert_array_equal(forage.open_map("maps/ortho.species.tif").read(), EXPECTED)
    assert forage.open_map("maps/june/ortho.species.tif").source == Path("june/ortho.tif").resolve()


@pytest.mark.usefixtures("capsys")  # which keeps stderr off the disk
def test_a_full_disk_leaves_earlier_results_whole(mosaic, model):
    forage.map(mosaic(), model, site="earlier")
    before = contents()
    for room in [0, *(len(data) // 2 for data in before.values())]:
        with pytest.raises(OutputError, match="disk has room"), disk_full_at(room):
            forage.map("ortho.tif", model, overwrite=True)
        assert contents() == before
    assert forage.map("ortho.tif", model, overwrite=True).site == "earlier"


def test_a_read_only_install_with_no_home(mosaic, start):
    # A file where each folder would be stops root too, which permissions wouldn't.
    shutil.copytree(ROOT / "forage", "forage", ignore=shutil.ignore_patterns("__pycache__"))
    for package in Path("forage").rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    Path("gate/open").touch()
    nowhere = str(Path("gate/open/home").absolute())
    job = start(mosaic(), gsd_m=0.02, HOME=nowhere, XDG_CACHE_HOME=nowhere, NUMBA_CACHE_DIR=nowhere)
    assert job.wait() == 0, Path("stderr-0").read_text()
    assert forage.open_map("maps/ortho.species.tif").summary["settings"]["mapped_at_gsd_m"] == pytest.approx(
        0.02
    )


def test_mapping_imports_nothing_heavy():
    script = "import sys, forage.cli, forage.mapping.map, forage.models.window.predictor; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    heavy = {
        "sklearn",
        "pandas",
        "geopandas",
        "matplotlib",
        "skimage",
        "pyproj",
        "pydantic",
        "dask",
        "shapely",
    }
    assert not heavy & set(loaded.split())
