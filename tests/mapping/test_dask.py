"""A real scheduler with worker processes, on loopback."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import forage
from tests.mapping.rules import CountingRule, GatedRule, colour_model, wait_for
from tests.raster.scenes import filled, ragged, save, scene

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": tmp_path_factory.mktemp("dask"),
    }
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def assert_same(first, second):
    np.testing.assert_array_equal(first.read(), second.read())
    np.testing.assert_array_equal(first.probability.read(), second.probability.read())
    assert first.files.preview.read_bytes() == second.files.preview.read_bytes()


def test_a_batch_gives_what_threads_give(cluster, mosaic, model, forage_map):
    mosaic("in/tiles.tif")
    mosaic("in/small.tif", size=(90, 90))
    save(Path("in/strips.tif"), filled(scene(), ragged(), 255))
    Path("in/cut.tif").write_bytes(Path("in/tiles.tif").read_bytes()[:500_000])
    run = forage_map("in", "--scheduler", cluster.scheduler_address)
    assert run.code == 1 and "cut.tif is damaged" in run.err
    for name in ("tiles", "small", "strips"):
        assert_same(
            forage.open_map(f"maps/{name}.species.tif"), forage.map(f"in/{name}.tif", model, "threads")
        )


def test_blooms_come_as_they_do_from_threads(cluster, mosaic):
    model = colour_model(CountingRule(), gsd_m=0.013)
    sent = forage.map(mosaic(), model, scheduler=cluster.scheduler_address).blooms()
    assert len(sent) > 1
    np.testing.assert_equal(vars(sent), vars(forage.map("ortho.tif", model, "threads").blooms()))


def test_a_worker_killed_midway(cluster, tmp_path, mosaic, model):
    gated = colour_model(GatedRule(gate=str(tmp_path)))
    with distributed.Client(cluster) as client, ThreadPoolExecutor(1) as background:
        mapping = background.submit(forage.map, mosaic(), gated, scheduler=client)
        try:
            waiting = wait_for(lambda: list(tmp_path.glob("waiting-*")))
            worker = int(waiting[0].name.removeprefix("waiting-"))
            assert worker in client.run(os.getpid).values()
            os.kill(worker, signal.SIGKILL)
        finally:
            (tmp_path / "open").touch()
        assert_same(mapping.result(), forage.map("ortho.tif", model, "threads"))
        assert client.status == "running"


def test_a_wait_for_workers_is_announced(mosaic, model, caplog):
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp://"}
    with distributed.LocalCluster(n_workers=0, **options) as empty, ThreadPoolExecutor(1) as background:
        mapping = background.submit(
            forage.map, mosaic(size=(90, 90)), model, scheduler=empty.scheduler_address
        )
        try:
            wait_for(lambda: "Waiting for Dask workers" in caplog.text, 30)
        finally:
            empty.scale(1)
        assert mapping.result().areas["ground"]["pixels"]


def test_a_worker_with_another_version_is_refused(cluster, mosaic, forage_map, monkeypatch):
    monkeypatch.setattr("forage.parallel.__version__", "0.0.0")
    run = forage_map(mosaic(), "--scheduler", cluster.scheduler_address)
    assert run.code == 1 and "Install the same" in run.err


def test_an_address_that_is_none(mosaic, forage_map):
    run = forage_map(mosaic(), "--scheduler", "nonsense://")
    assert run.code == 1 and "No Dask scheduler at nonsense://" in run.err
