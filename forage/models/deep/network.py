"""The network: a pretrained backbone under a light decoder."""

import copy
import json
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from forage.errors import ModelError
from forage.models.deep.objective import DecisionRule
from forage.models.deep.predictor import NEUTRAL, STEP_PX, Graph

_FILES = _CONFIG, _WEIGHTS = "config.json", "model.safetensors"

_TIMM_RESNETS = {
    "resnet18": {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]},
    "resnet34": {"layer_type": "basic", "depths": [3, 4, 6, 3], "hidden_sizes": [64, 128, 256, 512]},
    "resnet50": {},
}
_TIMM_NAMES = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    **{f"^layer{stage + 1}": f"encoder.stages.{stage}.layers" for stage in range(4)},
    **{f"conv{index + 1}": f"layer.{index}.convolution" for index in range(3)},
    **{f"bn{index + 1}": f"layer.{index}.normalization" for index in range(3)},
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


_WIDTH, _DETAIL = 48, 16
_IMAGENET_SPREAD = 58
_RARE_LOGIT = -4
"""Where the logit of a bloom's centre starts, so that no steps go on learning that centres are rare."""


class Backbone(nn.Module):
    """From standardised pixels to feature maps, the finest first.

    Attributes
    ----------
    channels
        Of each map.
    tuned
        The layers that learn, the earliest first. Those before them see only edges and colours.
    tile_px
        The side of the largest piece that it should be shown.
    rate
        How fast it can learn without forgetting, beside a ResNet.
    """

    channels: list[int]
    tuned: list[nn.Module]
    tile_px: int
    rate: float


class ResNet(Backbone):
    """The first three stages. The fourth halves the number of steps, and gives nothing back."""

    tile_px, rate = 960, 1.0

    def __init__(self, whole: transformers.ResNetModel) -> None:
        super().__init__()
        self.stem, self.stages = whole.embedder, whole.encoder.stages[:3]
        self.channels, self.tuned = list(whole.config.hidden_sizes[:3]), list(self.stages[1:])

    def forward(self, pixels: Tensor) -> list[Tensor]:
        maps = [self.stem(pixels)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


class Dinov2(Backbone):
    """The first four blocks, on patches of 16 px.

    Patches aren't told their place, and attention fades with distance instead. As in a convolution, an answer
    then depends on the surroundings and not on where the picture was cut.
    """

    tile_px, rate = 320, 0.3
    _PATCH_PX, _REACH_PATCHES = 16, 1

    def __init__(self, whole: transformers.Dinov2Model) -> None:
        super().__init__()
        self.blocks, self.patches = whole.encoder.layer[:4], whole.embeddings.patch_embeddings.projection
        self.channels, self.tuned = [whole.config.hidden_size] * 2, list(self.blocks)
        self.anywhere = nn.Buffer(whole.embeddings.position_embeddings[:, 1:].mean(dim=1).detach())

    def forward(self, pixels: Tensor) -> list[Tensor]:
        rows, columns = (side // self._PATCH_PX for side in pixels.shape[2:])
        size = self.patches.kernel_size[0]
        pixels = functional.interpolate(pixels, (rows * size, columns * size), mode="bilinear")
        tokens = self.patches(pixels).flatten(2).transpose(1, 2) + self.anywhere
        places = torch.meshgrid(*(torch.arange(side).to(tokens) for side in (rows, columns)), indexing="ij")
        down, across = (each.reshape(-1, 1) - each.flatten() for each in places)
        fading, maps = (down**2 + across**2)[None, None] / (-2 * self._REACH_PATCHES**2), []
        for block in self.blocks:
            tokens = block(tokens, attention_mask=fading)
            maps.append(tokens)
        return [
            functional.layer_norm(each, each.shape[-1:]).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
            for each in maps[1::2]
        ]


def load_backbone(name: str) -> Backbone:
    """Only a configuration and safetensors are read, so no one else's code runs."""
    try:
        folder = Path(name) if Path(name).is_dir() else _downloaded(name)
        config = json.loads((folder / _CONFIG).read_bytes())
        with _quietly():
            if (kind := config.get("model_type") or config.get("architecture")) in _TIMM_RESNETS:
                return ResNet(_from_timm(kind, folder))
            if kind in ("resnet", "dinov2"):
                whole, report = transformers.AutoModel.from_pretrained(
                    folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True
                )
                if missing := report["missing_keys"]:  # transformers would fill them with noise.
                    raise ValueError(f"{len(missing)} of its weights are missing")
                return (ResNet if kind == "resnet" else Dinov2)(whole)
    except Exception as error:  # The network, the hub and the readers share no root.
        raise ModelError(
            f"The backbone {name} can't be loaded ({str(error).partition(chr(10))[0]}). Give the name of a "
            f"model on Hugging Face or, without a connection, a folder with its {' and '.join(_FILES)}."
        ) from error
    raise ModelError(
        f"The backbone {name} is a {kind}. Use a ResNet or a DINOv2, such as microsoft/resnet-18 or "
        "facebook/dinov2-small."
    )


def _downloaded(name: str) -> Path:
    _, weights = (hf_hub_download(name, file) for file in _FILES)
    return Path(weights).parent


def _from_timm(architecture: str, folder: Path) -> transformers.ResNetModel:
    """The same network under other names. timm itself would bring in torchvision."""
    weights = load_file(folder / _WEIGHTS)
    for old, new in _TIMM_NAMES.items():
        weights = {re.sub(old, new, name): value for name, value in weights.items() if name[:3] != "fc."}
    whole = transformers.ResNetModel(transformers.ResNetConfig(**_TIMM_RESNETS[architecture]))
    whole.load_state_dict(weights)
    return whole


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers reports at length that the classifier's weights go unused."""
    before = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(before)


class Segmenter(nn.Module):
    """From (n, 3, height, width) bytes to logits at half that size.

    The backbone's maps are merged from coarse to fine, and say what grows there. A thin branch that reads the
    pixels themselves says exactly where.
    """

    def __init__(self, backbone: Backbone, species_count: int, has_centres: bool = False) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(False)
        self.species_count = species_count
        self.has_centres = has_centres
        outputs = 1 + species_count + has_centres
        self.neutral = nn.Buffer(torch.tensor(NEUTRAL, dtype=torch.float32).view(3, 1, 1))
        self.narrow = nn.ModuleList(_layer(channels, 1) for channels in backbone.channels)
        self.context = _layer(_WIDTH, 3, dilation=2)
        self.merge = nn.ModuleList(_layer(_WIDTH, 3) for _ in backbone.channels[1:])
        self.coarse = nn.Conv2d(_WIDTH, outputs, 1)
        self.hint = nn.Conv2d(_WIDTH, _DETAIL, 1)
        self.edges = nn.Sequential(nn.Conv2d(3, _DETAIL, 4, 2, 1), nn.ReLU(inplace=True))
        self.fine = nn.Sequential(
            nn.Conv2d(_DETAIL, _DETAIL, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(_DETAIL, outputs, 1),
        )
        with torch.no_grad():
            self.coarse.bias[1 + species_count :] = _RARE_LOGIT

    def forward(self, rgb: Tensor) -> Tensor:
        pixels = (rgb.float() - self.neutral) / _IMAGENET_SPREAD
        *finer, merged = (
            narrow(each) for narrow, each in zip(self.narrow, self.backbone(pixels), strict=True)
        )
        merged = merged + self.context(merged)
        for merge, each in zip(self.merge, finer[::-1], strict=True):
            merged = merge(each + _enlarged(merged, each))
        edges = self.edges(pixels)
        detail = functional.relu(edges + _enlarged(self.hint(merged), edges))
        return self.fine(detail) + _enlarged(self.coarse(merged), edges)

    def train(self, mode: bool = True) -> "Segmenter":
        super().train(mode)
        self.backbone.eval()  # A few crops are too few to estimate its batch statistics.
        return self


class Finished(nn.Module):
    """A copy of a segmenter as maps use it: with its decision `rule`, and at full size."""

    def __init__(self, segmenter: Segmenter, rule: DecisionRule) -> None:
        super().__init__()
        self.segmenter = copy.deepcopy(segmenter).to("cpu", memory_format=torch.contiguous_format)
        self.rule = rule._replace(offsets=rule.offsets.cpu())
        self.eval()

    def forward(self, rgb: Tensor) -> Tensor:
        logits, classes = self.segmenter(rgb), len(self.rule.offsets)
        decided = self.rule.apply(logits[:, :classes])
        if self.segmenter.has_centres:
            decided = torch.cat([decided, logits[:, classes:]], dim=1)
        return _enlarged(decided, rgb)

    def export(self) -> Graph:
        sides = {axis: STEP_PX * torch.export.Dim(name) for axis, name in ((2, "rows"), (3, "columns"))}
        example = torch.zeros(1, 3, 3 * STEP_PX, 4 * STEP_PX, dtype=torch.uint8)
        # The exporter remarks on its own deprecations, and on torchvision's absence.
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                self,
                (example,),
                input_names=["rgb"],
                output_names=["logits"],
                dynamic_shapes=[sides],
                opset_version=18,
                verbose=False,
            )
        assert program is not None
        ClearMetadataAndDocStringPass()(program.model)  # Stack traces would publish this machine's paths.
        return Graph(
            program.model_proto.SerializeToString(), self.segmenter.species_count, self.segmenter.has_centres
        )


def _layer(channels: int, size: int, dilation: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, _WIDTH, size, padding=size // 2 * dilation, dilation=dilation, bias=False),
        nn.BatchNorm2d(_WIDTH, momentum=0.03),
        nn.ReLU(inplace=True),
    )


def _enlarged(planes: Tensor, like: Tensor) -> Tensor:
    # Given a factor and not a size, onnxruntime takes a quicker way.
    factor = int(like.shape[2] // planes.shape[2])
    return functional.interpolate(planes, scale_factor=factor, mode="bilinear")
