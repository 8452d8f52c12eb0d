"""The network: a backbone under a light decoder, with one logit for "flower?" and one for each species."""

import copy
import logging
import warnings

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.nn import functional

from forage.model.graph import NEUTRAL, STEP_PX, Graph
from forage.training.deep.answers import Reading
from forage.training.deep.backbones import Backbone

_WIDTH, _DETAIL = 48, 16
_IMAGENET_SPREAD = 58


class Segmenter(nn.Module):
    """From (n, 3, height, width) bytes to logits at half that size.

    The backbone's maps are merged from coarse to fine, and say what grows there. A thin branch that reads the
    pixels themselves says exactly where.
    """

    def __init__(self, backbone: Backbone, species_count: int) -> None:
        super().__init__()
        self.backbone, self.species_count = backbone.requires_grad_(False), species_count
        self.neutral = nn.Buffer(torch.tensor(NEUTRAL, dtype=torch.float32).view(3, 1, 1))
        self.narrow = nn.ModuleList(_layer(channels, 1) for channels in backbone.channels)
        self.context = _layer(_WIDTH, 3, dilation=2)
        self.merge = nn.ModuleList(_layer(_WIDTH, 3) for _ in backbone.channels[1:])
        self.coarse = nn.Conv2d(_WIDTH, 1 + species_count, 1)
        self.hint = nn.Conv2d(_WIDTH, _DETAIL, 1)
        self.edges = nn.Sequential(nn.Conv2d(3, _DETAIL, 4, 2, 1), nn.ReLU(inplace=True))
        self.fine = nn.Sequential(
            nn.Conv2d(_DETAIL, _DETAIL, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(_DETAIL, 1 + species_count, 1),
        )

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
    """A copy of a segmenter as maps use it: read by `reading`, and at full size."""

    def __init__(self, segmenter: Segmenter, reading: Reading) -> None:
        super().__init__()
        self.segmenter = copy.deepcopy(segmenter).to("cpu", memory_format=torch.contiguous_format)
        self.reading = reading._replace(offsets=reading.offsets.cpu())
        self.eval()

    def forward(self, rgb: Tensor) -> Tensor:
        return _enlarged(self.reading.of(self.segmenter(rgb)), rgb)

    def export(self) -> Graph:
        sides = {axis: STEP_PX * torch.export.Dim(name) for axis, name in ((2, "rows"), (3, "columns"))}
        example = torch.zeros(1, 3, 3 * STEP_PX, 4 * STEP_PX, dtype=torch.uint8)
        # The exporter remarks on its own deprecations, and on torchvision's absence.
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                self, (example,), input_names=["rgb"], output_names=["logits"], dynamic_shapes=[sides],
                opset_version=18, verbose=False,
            )  # fmt: skip
        assert program is not None
        ClearMetadataAndDocStringPass()(program.model)  # Stack traces would publish this machine's paths.
        return Graph(program.model_proto.SerializeToString(), self.segmenter.species_count)


def _layer(channels: int, size: int, dilation: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, _WIDTH, size, padding=size // 2 * dilation, dilation=dilation, bias=False),
        nn.BatchNorm2d(_WIDTH, momentum=0.03),
        nn.ReLU(inplace=True),
    )


def _enlarged(planes: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(planes, like.shape[2:], mode="bilinear")
