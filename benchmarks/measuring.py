"""What the benchmarks share: where the real data lie, running and timing a process, and printing a table."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
SHARED = HERE.parents[1] / "shared"
FORAGE = [sys.executable, "-m", "forage"]


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_s: float
    peak_mb: float
    stdout: str


def measure(command, cpus=None, repeats=1, **environment):
    """The fastest of some runs, on `cpus` cores. This process stays small, as children inherit its peak."""
    cores = sorted(os.sched_getaffinity(0))[:cpus]
    timings = []
    for _ in range(repeats):
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            started = time.perf_counter()
            process = subprocess.Popen(
                list(map(str, command)), stdout=out, stderr=err, env=os.environ | environment,
                preexec_fn=lambda: os.sched_setaffinity(0, cores),
            )  # fmt: skip
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, status
            out.seek(0), err.seek(0)
            if status:
                sys.exit(f"{' '.join(map(str, command))} failed:\n{err.read()}")
            timings.append(Timing(seconds, sum(usage[:2]), usage.ru_maxrss * 1024 / 1e6, out.read()))
    best = min(timings, key=lambda timing: timing.seconds)
    return replace(best, peak_mb=max(timing.peak_mb for timing in timings))


def table(title, columns, rows):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
    for row in rows:
        cells = (f"{cell:,.{2 if cell < 100 else 0}f}" if isinstance(cell, float) else cell for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def run(*command):
    """What a command prints."""
    return measure(command).stdout
