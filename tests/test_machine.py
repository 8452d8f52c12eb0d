import errno
import os

import cv2
import pytest
from threadpoolctl import threadpool_info

from forage import parallel as machine
from forage.jit import kernel


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A machine that shows this process 64 CPUs. Call it with the files of its cgroups."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NSLOTS"):
        monkeypatch.delenv(name, raising=False)

    def cpus(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return machine.available_cpus()

    return cpus


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [("SLURM_CPUS_PER_TASK", "6", 6), ("NSLOTS", "4", 4), ("NSLOTS", "128", 64), ("NSLOTS", "", 64)],
)
def test_a_schedulers_allocation(server, monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)
    assert server({}) == expected


def test_a_quota_on_a_parent_group(server):
    assert server({"membership": "0::/lab/job", "lab/job/cpu.max": "max 100000"}) == 64
    assert server({"lab/cpu.max": "250000 100000"}) == 3


def test_a_quota_in_cgroups_version_1(server):
    files = {"membership": "5:memory:/\n4:cpu,cpuacct:/docker/1", "cpu,cpuacct/cpu.cfs_period_us": "100000"}
    assert server({**files, "cpu,cpuacct/cpu.cfs_quota_us": "-1"}) == 64
    assert server({"cpu,cpuacct/cpu.cfs_quota_us": "50000"}) == 1


def test_libraries_get_their_threads_back():
    def counts():
        return [cv2.getNumThreads(), *(pool["num_threads"] for pool in threadpool_info())]

    before = counts()
    with machine.single_threaded_libraries():
        assert set(counts()) == {1}
    assert counts() == before


def test_a_kernel_runs_when_its_cache_is_over_quota(monkeypatch):
    def over_quota(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", over_quota)
    assert kernel(lambda number: number + 1)(1) == 2
