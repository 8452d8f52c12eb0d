"""What worker processes share: a large batch of small pictures, or a mosaic's blocks on many cores."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import forage
from forage.errors import ForageError
from forage.mapping.processes import in_processes
from tests.mapping.rules import CountingRule, GatedRule, colour_model, wait_for

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows keeps to threads")

GATED_COMMAND = """
import signal, sys, forage.cli, forage.mapping.map
from tests.mapping.rules import GatedRule, colour_model
signal.signal(signal.SIGINT, signal.default_int_handler)
forage.mapping.map._PICTURES_PER_PROCESS = 1
forage.mapping.map.load_model = lambda path: colour_model(GatedRule(gate="gate"))
sys.argv[1:] = "map", "photos", "--threads", "2"
forage.cli.main()
"""


@pytest.fixture
def photos(mosaic, monkeypatch):
    monkeypatch.setattr("forage.mapping.map._PICTURES_PER_PROCESS", 1)
    Path("gate").mkdir()
    return [mosaic(f"photos/{seed}.tif", seed, size=(150, 200)) for seed in range(5)]


def mappers():
    return {int(path.name.split("-")[1]) for path in Path("gate").glob("block-*")}


def test_processes_make_the_maps_that_one_thread_makes(photos, mosaic):
    large = mosaic("photos/large.tif")
    Path("photos/damaged.tif").write_bytes(photos[0].read_bytes()[:2000])
    model = colour_model(CountingRule())
    batches = []
    for threads in (1, 2):
        with pytest.raises(forage.IncompleteBatch, match=r"1 of 7 pictures failed:\s+.*damaged") as raised:
            forage.map("photos", model, f"maps-{threads}", threads=threads)
        batches.append(raised.value.batch)
    assert [each.source for each in batches[1]] == [*photos, large]
    for alone, shared in zip(*batches, strict=True):
        np.testing.assert_array_equal(shared.read(), alone.read())
        assert shared.areas == alone.areas


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr("forage.mapping.map._THREADS_SHARING_A_GIL", 1)
    monkeypatch.setattr("forage.mapping.map._PROCESS_MOSAIC_PX", 0)
    Path("gate").mkdir()


def test_a_mosaics_blocks_give_the_map_and_blooms_that_one_thread_makes(many_cores, mosaic):
    path, model = mosaic("ortho.tif"), colour_model(CountingRule())
    alone, shared = (forage.map(path, model, f"maps-{threads}", threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(shared.read(), alone.read())
    assert len(alone.blooms())
    np.testing.assert_equal(vars(shared.blooms()), vars(alone.blooms()))


@pytest.mark.parametrize("tiled", [True, False])
def test_only_blocks_that_can_be_decoded_apart_leave_the_process(many_cores, mosaic, tiled):
    Path("gate/open").touch()
    forage.map(
        mosaic("ortho.tif", tiled=tiled, blockysize=16), colour_model(GatedRule(gate="gate")), threads=2
    )
    assert mappers() and (os.getpid() not in mappers()) == tiled
    assert not {each.pid for each in psutil.Process().children()} & mappers()


def test_a_worker_that_dies_on_a_block_fails_the_map_and_leaves_none(many_cores, mosaic):
    def kill_one():
        wait_for(lambda: list(Path("gate").glob("waiting-*")))
        os.kill(mappers().pop(), signal.SIGKILL)

    threading.Thread(target=kill_one).start()
    with pytest.raises(ForageError, match="lack of memory"):
        forage.map(mosaic("ortho.tif"), colour_model(GatedRule(gate="gate")), threads=2)
    assert not list(Path("maps").iterdir())


def test_their_notes_and_what_they_outdate_reach_the_user(photos, model, caplog):
    forage.summarize(forage.map("photos", model, threads=2))
    Path("gate/open").touch()
    forage.map("photos", colour_model(GatedRule(gate="gate")), threads=2)
    assert mappers() and os.getpid() not in mappers()
    assert caplog.text.count("again: the model has changed") == len(photos)
    assert Path("summary/summary.OUTDATED.txt").exists()


def test_a_job_with_little_memory_keeps_to_threads(photos, tmp_path, monkeypatch):
    Path("membership").write_text("0::/job\n")
    Path("job").mkdir()
    Path("job/memory.max").write_text("800000000\n")
    monkeypatch.setattr("forage.parallel._MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("forage.parallel._CGROUPS", tmp_path)
    Path("gate/open").touch()
    forage.map("photos", colour_model(GatedRule(gate="gate")), threads=2)
    assert mappers() == {os.getpid()}


def test_a_workers_error_is_raised_and_a_dead_one_is_replaced():
    with in_processes(int) as elsewhere:
        with pytest.raises(ValueError, match="seven"):
            elsewhere("seven")
        assert elsewhere("7") == 7
    with in_processes(eval) as elsewhere:
        with pytest.raises(ForageError, match="lack of memory"):
            elsewhere("__import__('os')._exit(1)")
        assert elsewhere("3 + 4") == 7


@pytest.mark.parametrize("sign", ["SIGKILL", "SIGINT"])
def test_workers_end_with_their_job_and_leave_nothing_hidden(photos, sign):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])}
    job = subprocess.Popen([sys.executable, "-c", GATED_COMMAND], stderr=subprocess.PIPE, env=environment)
    wait_for(lambda: len(list(Path("gate").glob("waiting-*"))) == 2)
    workers = psutil.Process(job.pid).children()
    assert len(workers) == 2 and list(Path("maps").glob(".*"))

    job.send_signal(signal.Signals[sign])
    # The workers share the job's stderr, which closes only when the last of them has gone.
    assert b"Traceback" not in job.communicate(timeout=60)[1]
    assert not list(Path("maps").glob(".*"))
