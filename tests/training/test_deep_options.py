"""What `--deep` says before it needs PyTorch. The rest is in tests/deep."""

import sys

import pytest


def test_without_the_extra_it_says_what_to_install(cli, meadow, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    run = cli("train", meadow.labels, "--deep", "-o", tmp_path / "model.forage")
    assert run.code == 1 and 'pip install ".[deep]"' in run.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--minutes", 5], "Add --deep"),
        (["--backbone", "facebook/dinov2-small"], "Add --deep"),
        (["--steps", 500], "Add --deep"),
        (["--deep", "--steps", 500, "--minutes", 5], "takes the place of --minutes"),
        (["--deep", "--minutes", 0], "above 0"),
        (["--deep", "--minutes", "nan"], "above 0"),
        (["--deep", "--stride-px", 25], "Drop --window-px and --stride-px"),
    ],
)
def test_options_that_would_be_ignored_or_make_no_sense(cli, meadow, tmp_path, options, remedy):
    run = cli("train", meadow.labels, "-o", tmp_path / "model.forage", *options)
    assert run.code == 2 and remedy in run.err
