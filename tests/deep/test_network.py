import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from scipy.ndimage import gaussian_filter
from torch.nn import functional

from forage.errors import ModelError
from forage.models.deep import objective
from forage.models.deep.fit import best_device
from forage.models.deep.network import Finished, Segmenter, load_backbone
from forage.models.deep.objective import VOTES_PX, DecisionRule, LogitMaps, best_rule, thinned, voted
from forage.models.deep.predictor import SEAM_MARGIN_PX
from forage.models.deep.quantise import quantised

RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"


def copied(name, folder):
    for file in ("config.json", "model.safetensors"):
        shutil.copy(hf_hub_download(name, file), folder)
    return str(folder)


def test_timms_weights_from_a_folder_give_what_its_own_layers_would(tmp_path):
    backbone, weights = (
        load_backbone(copied(RESNET, tmp_path)).eval(),
        load_file(tmp_path / "model.safetensors"),
    )

    def layer(values, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        statistics = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(
            functional.conv2d(values, kernel, None, stride, kernel.shape[-1] // 2), *statistics
        )

    pixels = torch.randn(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    values = functional.max_pool2d(layer(pixels, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, block in np.ndindex(3, 2):
        name, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
        inner = layer(
            layer(values, f"{name}.conv1", f"{name}.bn1", stride).relu(), f"{name}.conv2", f"{name}.bn2"
        )
        if stride == 2:
            values = layer(values, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        values = (values + inner).relu()
    torch.testing.assert_close(backbone(pixels)[-1], values, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", [RESNET, DINO])
def test_the_graph_answers_as_the_network_does_wherever_the_picture_is_cut(name, other_meadow):
    torch.manual_seed(0)
    network = Finished(
        Segmenter(load_backbone(name), 2), DecisionRule(max(VOTES_PX), torch.tensor([0.5, 0, -1]))
    )
    graph, rgb = network.export(), np.ascontiguousarray(other_meadow.scene.rgb[:, 200:488, 200:616])
    logits = graph.logits(rgb, np.ones(rgb.shape[1:], bool))
    with torch.no_grad():
        np.testing.assert_allclose(logits, network(torch.from_numpy(rgb)[None])[0], atol=1e-3)
    cut = graph.logits(rgb[:, :, 96:], np.ones((288, 320), bool))
    assert (
        np.abs(cut - logits[:, :, 96:])[:, :, SEAM_MARGIN_PX:].mean() < 0.02 * logits.std(axis=(1, 2)).min()
    )


def test_in_8_bits_a_resnet_is_smaller_and_answers_much_the_same(other_meadow):
    torch.manual_seed(0)
    graph = Finished(
        Segmenter(load_backbone("microsoft/resnet-18"), 2), DecisionRule(0, torch.zeros(3))
    ).export()
    rgb = other_meadow.scene.rgb
    crops = np.array([np.dstack(list(rgb[:, 400:592, left : left + 192])) for left in (100, 300, 500)])
    small = quantised(graph, crops)
    assert len(small.onnx) < len(graph.onnx) / 3
    exact, rough = (
        each.logits(rgb[:, 100:388, 200:616], np.ones((288, 416), bool)) for each in (graph, small)
    )
    assert (np.abs(rough - exact).mean(axis=(1, 2)) < 0.15 * exact.std(axis=(1, 2))).all()


def test_a_folder_of_something_else_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"config\.json and model\.safetensors"):
        load_backbone(str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(ModelError, match="is a bert"):
        load_backbone(str(tmp_path))


def test_missing_weights_arent_made_up(tmp_path):
    path = f"{copied(DINO, tmp_path)}/model.safetensors"
    save_file({name: each.clone() for name, each in load_file(path).items() if ".layer.0." not in name}, path)
    with pytest.raises(ModelError, match="weights are missing"):
        load_backbone(str(tmp_path))


def test_unknown_pixels_teach_nothing():
    logits = torch.randn(3, 50, generator=torch.Generator().manual_seed(0)).requires_grad_()
    shares = functional.one_hot(torch.arange(50) % 4).T[:3].float()
    objective.loss(logits, shares).backward()
    np.testing.assert_array_equal(logits.grad.abs().sum(dim=0) > 0, np.arange(50) % 4 < 3)


def test_offsets_undo_a_taste_for_rare_species():
    rng = np.random.default_rng(0)
    codes = rng.choice(4, 60_000, p=[0.8, 0.01, 0.17, 0.02])
    shares = torch.eye(4)[codes].T
    logits = 4 * shares + torch.from_numpy(rng.normal(0, 1.5, shares.shape)).float()
    logits[0] = 4 - logits[0] - 1

    def areas(offsets):
        return np.bincount(objective.decide(logits + offsets)) / np.bincount(codes)

    assert areas(0)[1] > 3
    np.testing.assert_allclose(areas(objective.unbiased_offsets(logits, shares)[:, None]), 1, atol=0.15)


def test_the_vote_is_a_gaussian_mean_over_flowers_alone():
    logits = np.random.default_rng(0).normal(0, 1, (3, 96, 128))
    logits[1] += np.linspace(-4, 4, 128)
    logits[0] = np.where(np.arange(128) % 64 < 40, 20, -20)
    logits[2][logits[0] < 0] = 50
    flowers = logits[0] > 0
    found = voted(torch.from_numpy(logits)[None], 24)[0].numpy()
    say, *sums = gaussian_filter(
        flowers * [flowers, *logits[1:]], (0, 12, 12), mode="constant", truncate=2.15
    )
    np.testing.assert_array_equal(found[0], logits[0])
    np.testing.assert_allclose(found[1:, flowers], (sums / say)[:, flowers], atol=0.1)


@pytest.mark.parametrize(("plant_px", "is_voted"), [(8, False), (160, True)])
def test_small_plants_of_mixed_species_arent_outvoted(plant_px, is_voted):
    def answers(seed):
        rng = np.random.default_rng(seed)
        codes = np.kron(rng.integers(3, size=(640 // plant_px,) * 2), np.ones((plant_px // 2,) * 2, int))
        shares = torch.eye(3)[codes].permute(2, 0, 1)[None]
        logits = 3 * shares + torch.from_numpy(rng.normal(0, 1.2, shares.shape)).float()
        logits[:, 0] = 5 - 10 * shares[:, 0]
        return LogitMaps(("ground", "sage", "clover"), [logits], thinned(shares))

    assert bool(best_rule(answers(0), answers(1)).vote_px) == is_voted


def test_on_labels_known_by_heart_offsets_lean_towards_the_rarer_species():
    shares = torch.eye(5)[np.repeat([0, 1, 2, 3], [5000, 40, 4000, 400])].T
    logits = 30 * shares
    logits[0] = 15 - logits[0]
    flower, rarest, commonest, rare, absent = objective.unbiased_offsets(logits, shares).tolist()
    assert 2 > rarest > rare > commonest == flower == absent == 0


def test_a_gpu_that_pytorch_cant_run_gives_way_to_the_cpu(monkeypatch, caplog):
    def unsupported(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", unsupported)
    assert best_device().type == "cpu"
    assert "no kernel image" in caplog.text
