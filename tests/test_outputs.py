import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forage.errors import OutputError
from forage.outputs import ResultFolder, refuse_existing, replacing, replacing_all, safe_name


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as temporary:
        temporary.write_text("new")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_the_last_file_never_vouches_for_a_mixture(tmp_path, monkeypatch):
    paths = [tmp_path / name for name in ("first", "second", "marker")]
    for path in paths:
        path.write_text("old")
    rename, seen = Path.replace, []

    def watching(source, target):
        rename(source, target)
        if source != target:
            seen.append([path.read_text() for path in paths if path.exists()])

    monkeypatch.setattr(Path, "replace", watching)
    with replacing_all(paths) as temporaries:
        for temporary in temporaries:
            temporary.write_text("new")
    assert seen == [["new", "old"], ["new", "new"], ["new", "new", "new"]]


def test_refusals_name_the_remedy(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="--overwrite"):
        refuse_existing(tmp_path / "file", overwrite=False)
    with pytest.raises(OutputError, match="writable"), replacing(tmp_path / "file" / "inside"):
        pass
    with pytest.raises(OutputError, match="is a folder"), replacing(tmp_path):
        pass


def test_what_killed_runs_left_is_cleared_and_no_more(tmp_path):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        pass
    with replacing(tmp_path / "busy.csv") as busy:
        busy.touch()
        host = busy.name.split("-")[1]
        gone = [
            f".other.partial-{host}-{ended.pid}-abc.gpkg-journal",
            ".a.patches.partial-0000beef-7-abc.gpkg",  # another machine's, at the same output
            "..a.plot.partial-0000beef-7-abc.partial-0000beef-7-def.png",  # and the rest of that run's
        ]
        kept = [".other.partial-0000beef-8-abc.csv", f".a.patches.partial-{host}-{os.getppid()}-abc.gpkg"]
        for name in gone + kept:
            (tmp_path / name).touch()
        with replacing(tmp_path / "a.patches.gpkg") as temporary:
            temporary.touch()
    assert {path.name for path in tmp_path.iterdir()} == {*kept, "a.patches.gpkg", "busy.csv"}


def test_a_file_held_open_costs_neither_the_old_results_nor_the_new(tmp_path, monkeypatch):
    paths, held, rename = [tmp_path / "map.tif", tmp_path / "summary.json"], [], Path.replace

    def as_on_windows(source, target):
        if source in held or target in held:
            raise PermissionError(13, "Access is denied")
        return rename(source, target)

    def write(text, opened_meanwhile=()):
        with replacing_all(paths) as temporaries:
            held.extend(opened_meanwhile)
            for temporary in temporaries:
                temporary.write_text(text)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr("forage.outputs._HELD_OPEN_PATIENCE_S", 0)
    write("old")
    with pytest.raises(OutputError, match=r"map.tif is open.*_unsaved"):
        write("new", paths[:1])
    with pytest.raises(OutputError, match="Close it there first"):
        write("refused before any work")
    assert [path.read_text() for path in sorted(tmp_path.rglob("*.*"))] == ["new", "new", "old", "old"]
    held.clear()
    write("newer")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["newer", "newer"]


def test_trouble_elsewhere_isnt_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError), replacing(tmp_path / "out" / "table.csv"):
        (tmp_path / "home" / "cache").read_text()


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_result_knows_its_inputs_after_a_move(tmp_path, move):
    shared = tmp_path / "zones.gpkg"
    write_result(tmp_path / "study/out", ["a.csv"], maps=[tmp_path / "study/may.tif"], zones=[shared])
    moved = Path(move(tmp_path / "study", tmp_path / "laptop/2026/study"))
    with pytest.raises(OutputError, match="other inputs"):
        write_result(moved / "out", ["a.csv"], maps=[moved / "june.tif"], zones=[shared])
    assert write_result(moved / "out", ["a.csv"], maps=[moved / "may.tif"], zones=[shared]) == [
        "a.csv",
        "run.json",
    ]


def write_result(folder, names, overwrite=False, **inputs):
    with ResultFolder(folder, "run.json", inputs, overwrite).writing(names, {}) as paths:
        for path in paths.values():
            path.write_text("new")
    return sorted(path.name for path in folder.iterdir())


def test_a_result_gives_way_only_to_one_with_all_its_inputs(tmp_path):
    out, may, june = tmp_path / "out", tmp_path / "may.tif", tmp_path / "june.tif"
    write_result(out, ["a.csv", "b.csv"], maps=[may])
    assert write_result(out, ["a.csv"], maps=[may, june], checks=["digest"]) == ["a.csv", "run.json"]
    for fewer in ({"maps": [may], "checks": ["digest"]}, {"maps": [may, june]}):
        assert not ResultFolder(out, "run.json", fewer).is_free(["a.csv"])
        with pytest.raises(OutputError, match="other inputs"):
            write_result(out, ["a.csv"], **fewer)
    assert write_result(out, ["c.csv"], overwrite=True, maps=[may]) == ["c.csv", "run.json"]


def test_users_files_and_inputs_are_kept(tmp_path):
    (hives := tmp_path / "hives.csv").write_text("theirs")
    with pytest.raises(OutputError, match="already exists"):
        write_result(tmp_path, ["hives.csv"])
    with pytest.raises(OutputError, match="is an input"):
        write_result(tmp_path, ["hives.csv"], overwrite=True, hives=[hives])
    assert hives.read_text() == "theirs"


@given(st.text() | st.sampled_from(["..", "../../etc", "C:\\x", "NUL", "con.txt", "-rf", "é" * 300]))
def test_any_text_makes_one_plain_name(text):
    name = safe_name(text)
    assert 0 < len(name.encode()) < 128 and name[0] not in ".-"
    assert not set(name) & set('/\\:*?"<>| \0\n') and name.split(".")[0].lower() not in ("nul", "con")
