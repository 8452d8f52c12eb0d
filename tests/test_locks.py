import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from forage.errors import OutputError
from forage.locks import locked


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr("forage.locks._POLL_S", 0.002)
    monkeypatch.setattr("forage.locks._HEARTBEAT_S", 0.01)


def test_holders_take_turns(tmp_path):
    total = tmp_path / "total"
    total.write_text("0")

    def add(_):
        with locked(tmp_path / ".lock"):
            before = int(total.read_text())
            time.sleep(0.001)
            total.write_text(str(before + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(40)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["40"]


@pytest.mark.parametrize("content", ["0000beef-7-abc", "", "7\nnode3\n"])
@pytest.mark.parametrize(("age_s", "silence_s"), [(0, 0.05), (10**9, 3600), (-3600, 0.05)])
def test_the_lock_of_a_job_killed_on_another_node_is_taken_over(
    tmp_path, monkeypatch, content, age_s, silence_s
):
    monkeypatch.setattr("forage.locks._SILENCE_S", silence_s)
    (path := tmp_path / ".lock").write_text(content)
    os.utime(path, (time.time() - age_s,) * 2)
    with locked(path) as lock:
        assert lock.is_inherited


def test_a_holder_shows_that_it_lives_and_notices_a_takeover(tmp_path):
    with locked(path := tmp_path / ".lock") as lock:
        os.utime(path, (1, 1))
        deadline = time.monotonic() + 60
        while path.stat().st_mtime == 1:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        lock.require_held()
        path.write_text("0000beef-7-abc")
        with pytest.raises(OutputError, match="took over"):
            lock.require_held()
    assert path.exists()
