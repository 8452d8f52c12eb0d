"""Caps that turn a hang, or an allocation of gigabytes, into a failed test."""

import signal
import warnings
from contextlib import contextmanager

import psutil
import pytest

resource = pytest.importorskip("resource", reason="needs a system that can cap a process")

CPU_SECONDS = 5
MORE_BYTES = 2**30


class Hang(BaseException):
    """Not an Exception, so that no reader can take it for a damaged file."""


def _interrupt(*_):
    raise Hang(f"still running after {CPU_SECONDS} CPU-seconds")


@contextmanager
def capped():
    """Arithmetic that overflows fails too, since its result would be quietly wrong."""
    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, _interrupt)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MORE_BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)
