import hashlib
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import forage
from forage.errors import ModelError, OutputError
from forage.models.file import FORMAT
from forage.models.model import Model
from tests.models.handmade import random_predictor


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = Model(("ground", "<b>poppy</b>", "sage"), random_predictor(), gsd_m=0.01)
    return model.save(tmp_path_factory.mktemp("model") / "model.forage")


def altered(saved, path, change=lambda document: None, members=()):
    with zipfile.ZipFile(saved.path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | dict(members)
    document = json.loads(members["model.json"])
    change(document)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"model.json": json.dumps(document)}).items():
            archive.writestr(name, data)
    return path


def test_a_trained_model_comes_back_whole(meadow_model, other_meadow):
    loaded = forage.load_model(meadow_model.path)
    assert loaded.to_dict() == meadow_model.to_dict()
    assert loaded.footprints == meadow_model.footprints
    assert loaded.digest == hashlib.sha256(meadow_model.path.read_bytes()).hexdigest()
    pixels = other_meadow.scene.rgb, other_meadow.scene.truth != 255
    np.testing.assert_array_equal(
        *(model.predictor.predict(*pixels).probability for model in (loaded, meadow_model))
    )


def test_info_shows_the_scores(cli, meadow_model):
    assert f"Mean IoU {meadow_model.validation.mean_iou:.3f} held out" in cli("info", meadow_model.path).out
    assert json.loads(cli("info", meadow_model.path, "--json").out)["classes"] == list(meadow_model.classes)


def test_the_default_is_here_and_then_in_the_environment(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORAGE_MODEL", raising=False)
    with pytest.raises(ModelError, match="forage train"):
        forage.load_model()
    monkeypatch.setenv("FORAGE_MODEL", str(saved.path))
    assert forage.load_model().path == saved.path
    saved.save("model.forage")
    assert str(forage.load_model().path) == "model.forage"
    with pytest.raises(OutputError, match="--overwrite"):
        saved.save("model.forage")


def test_species_names_stay_text_in_a_notebook(saved):
    assert "poppy" in saved._repr_html_()
    assert "<b>" not in saved._repr_html_()


@pytest.mark.parametrize(
    "content", [b"", b"ground,poppy", pickle.dumps({"classes": []}), b"PK\x05\x06" + bytes(18)]
)
def test_other_files_are_no_model(cli, tmp_path, content):
    (tmp_path / "x.forage").write_bytes(content)
    run = cli("info", tmp_path / "x.forage")
    assert (run.code, run.out) == (1, "")
    assert "x.forage is not a forage model" in run.err


@pytest.mark.parametrize(
    "change",
    [
        lambda document: document.update(format=FORMAT + 1),
        lambda document: document["predictor"].update(kind="not invented yet"),
        lambda document: document["predictor"].update(version=99),
    ],
)
def test_a_newer_model_is_refused(saved, tmp_path, change):
    with pytest.raises(ModelError, match="newer forage"):
        forage.load_model(altered(saved, tmp_path / "new.forage", change))


def test_every_array_is_checked(saved, tmp_path):
    """A kernel given a short table would read past its end."""
    with zipfile.ZipFile(saved.path) as archive:
        arrays = {name: np.load(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")}
    for name, array in arrays.items():
        for wrong in (array[..., :-1], array.astype(object)):
            np.save(buffer := io.BytesIO(), wrong)
            path = altered(saved, tmp_path / "x", members={name: buffer.getvalue()})
            with pytest.raises(ModelError, match="damaged"):
                forage.load_model(path)


def leaves(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from leaves(item)


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.sampled_from([None, "x", -1, 0, 1e300, [], {}, True, float("nan")]))
def test_any_wrong_value_is_refused_or_harmless(saved, index, value):
    def change(document):
        places = list(leaves(document))
        parent, key = places[index % len(places)]
        parent[key] = value

    try:
        model = forage.load_model(altered(saved, saved.path.with_name("changed"), change))
    except ModelError:
        return
    layers = model.predictor.predict(np.full((3, 30, 30), 99, np.uint8), np.ones((30, 30), bool))
    assert len(layers.probability) == len(model.classes)
    assert np.isfinite(layers.probability).all()


@given(st.floats(0, 1, exclude_max=True))
def test_a_cut_file_is_refused(saved, share):
    data = saved.path.read_bytes()
    (cut := saved.path.with_name("cut")).write_bytes(data[: int(share * len(data))])
    with pytest.raises(ModelError):
        forage.load_model(cut)
