"""How much of a shared machine is ours to use."""

import atexit
import ctypes
import gc
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from forage.errors import UsageError

_SCHEDULER_VARIABLES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NSLOTS")
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def available_cpus() -> int:
    """The CPUs given to this job: the least of its affinity, cgroup quota and SLURM or SGE allocation."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allocated = [int(text) for name in _SCHEDULER_VARIABLES if (text := os.environ.get(name, "")).isdecimal()]
    return max(1, min([visible, *allocated, *_cgroup_quotas()]))


def thread_count(threads: int | None) -> int:
    """Check a ``threads`` argument, and fill in its default."""
    if threads is not None and threads < 1:
        raise UsageError(f"threads must be at least 1, not {threads}.")
    return threads or available_cpus()


@contextmanager
def single_threaded_libraries() -> Iterator[None]:
    """Keep BLAS, OpenMP and OpenCV to the calling thread, so that their pools don't fight ours."""
    import cv2
    from threadpoolctl import threadpool_limits

    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(before)


def tune_process() -> None:
    """Settings for forage's own process, before it imports numpy. They save a tenth of a map's time."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make a million lasting objects, which the collector would walk again and again, and at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed arrays for the next block, which would otherwise fault every page in afresh. Threads
        # share a few heaps, so that what one frees serves another.
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 * 2**20)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(arena_max, math.ceil(available_cpus() / 4))


def _cgroup_quotas() -> Iterator[int]:
    """A quota may be set on this process's group or any above it, in either version of cgroups."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = _CGROUPS / controllers / level
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            match " ".join(_text(folder / file) for file in files).split():
                case [quota, period] if quota.isdecimal():
                    yield math.ceil(int(quota) / int(period))


def _text(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""
