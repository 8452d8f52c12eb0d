"""Fine-tuning: batches of crops, and the optimiser's steps."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from forage.classes import UNKNOWN, count_classes
from forage.dataset.augment import GENTLE, HARSH, SIZE_KEEPING, CopyPaste, Crop, CropSampler, jitter_colours
from forage.dataset.centres import HOTTEST
from forage.dataset.tiles import Tile, thin_out
from forage.errors import ModelError
from forage.models.deep import objective
from forage.models.deep.network import Backbone, Finished, Segmenter
from forage.models.deep.objective import DecisionRule, LogitMaps, thinned
from forage.models.deep.predictor import NEUTRAL, Graph

log = logging.getLogger(__name__)

_BATCH_SIZE, _CROP_PX = 3, 192
_STEPS_AT_ONCE = 8
_PASTED_PER_CROP, _CROWDED_PER_CROP = 1, 2
_WARM_UP_SHARE = 0.05
_BACKBONE_RATE, _LAYER_DECAY = 0.1, 0.5
"""The last backbone layer's share of the decoder's rate, and each earlier layer's of the next one's."""


class Batch(NamedTuple):
    """(n, side, side, 3) colours, and (n, side, side) classes and heat of centres, or ``UNKNOWN``."""

    rgb: NDArray[np.uint8]
    codes: NDArray[np.uint8]
    centres: NDArray[np.uint8]


Squares = Sequence[tuple[Batch, float]]


def batches(tiles: Sequence[Tile], class_count: int, rng: np.random.Generator) -> Iterator[Batch]:
    """An endless supply, of the same crops as the window model learns from."""
    sampler = CropSampler(tiles, class_count, rng)
    copy_paste = CopyPaste(tiles, class_count)
    augmentations = (GENTLE, GENTLE, SIZE_KEEPING if tiles[0].counted else HARSH)
    while True:
        crops = []
        for augmentation in augmentations:
            for crop in sampler.crops(_BATCH_SIZE * _STEPS_AT_ONCE, _CROP_PX, augmentation):
                copy_paste.paste_into(crop, _PASTED_PER_CROP, rng)
                copy_paste.crowd(crop, _CROWDED_PER_CROP, rng)
                crops.append(jitter_colours(crop, augmentation, rng))
        for chosen in rng.permutation(len(crops)).reshape(-1, _BATCH_SIZE):
            yield _batch([crops[index] for index in chosen], _CROP_PX)


def sample_squares(
    tiles: Sequence[Tile], class_count: int, budget_px: float, side_px: int, rng: np.random.Generator
) -> Squares:
    """Squares that hold every class, each with the number of others that it stands for."""
    squares = [
        (Crop(tile.rgb[box], tile.valid[box], tile.codes[box]), tile.weight)
        for tile in tiles
        for top in range(0, tile.codes.shape[0], side_px)
        for left in range(0, tile.codes.shape[1], side_px)
        if tile.codes[box := np.s_[top : top + side_px, left : left + side_px]].min() != UNKNOWN
    ]
    counts = np.array([count_classes(crop.codes, class_count) for crop, _ in squares])
    return [
        (_batch([squares[index][0]], side_px), weight * squares[index][1])
        for index, weight in thin_out(counts, np.full(len(squares), side_px**2), budget_px, rng)
    ]


def _batch(crops: Sequence[Crop], side_px: int) -> Batch:
    shape = (len(crops), side_px, side_px)
    batch = Batch(np.full((*shape, 3), NEUTRAL, np.uint8), *np.full((2, *shape), UNKNOWN, np.uint8))
    for crop, rgb, codes, centres in zip(crops, *batch, strict=True):
        part = np.s_[: min(len(crop.codes), side_px), : min(crop.codes.shape[1], side_px)]
        np.copyto(rgb[part], crop.rgb[part], where=crop.valid[part][..., None])
        codes[part] = crop.codes[part]
        if crop.centres is not None:
            centres[part] = crop.centres[part]
    return batch


def best_device() -> torch.device:
    """A GPU only if it really computes: PyTorch also reports one that is too old or new for its build."""
    if torch.cuda.is_available():
        try:
            functional.conv2d(*torch.ones(2, 1, 1, 2, 2, device="cuda")).item()
        except RuntimeError as error:
            log.warning("The GPU can't be used (%s), so the CPU is.", str(error).partition("\n")[0])
        else:
            return torch.device("cuda")
    return torch.device("cpu")


class Trainer:
    """A network while it learns, on a GPU if there is one."""

    def __init__(self, backbone: Backbone, classes: Sequence[str], has_centres: bool) -> None:
        self.classes = tuple(classes)
        self.steps = 0
        self.device = best_device()
        # bfloat16 nearly halves a step's time, but only on a CPU that has instructions for it.
        self.in_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
        self.network = Segmenter(backbone, len(classes) - 1, has_centres)
        self.network.to(self.device, memory_format=torch.channels_last)
        groups = [{"params": [each for each in self.network.parameters() if each.requires_grad], "share": 1}]
        for depth, layer in enumerate(reversed(backbone.tuned)):
            share = backbone.rate * _BACKBONE_RATE * _LAYER_DECAY**depth
            groups.append({"params": list(layer.requires_grad_(True).parameters()), "share": share})
        self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.02, fused=True)

    def step(self, batch: Batch, top_rate: float, done: float) -> None:
        """Take a step when `done` of a cycle has passed. The rate climbs, then falls as a cosine."""
        rate = top_rate * min(0.05 + done / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * done)) / 2
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]
        self.network.train()
        logits, shares = self._forward(batch)
        loss = objective.loss(objective.by_class(logits[:, : len(self.classes)]), objective.by_class(shares))
        if self.network.has_centres:
            centres = torch.from_numpy(batch.centres).to(self.device)[:, None]
            known = centres != UNKNOWN
            heat = functional.avg_pool2d(centres * known / HOTTEST, 2)
            loss += objective.centre_loss(
                logits[:, -1:], heat, functional.avg_pool2d(known.float(), 2).floor()
            )
        if not loss.isfinite():
            raise ModelError("Fine-tuning diverged. Try another --seed or --backbone.")
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.steps += 1

    @torch.no_grad()
    def predict(self, squares: Squares) -> LogitMaps:
        self.network.eval()
        logits, shares = [], []
        for batch, weight in squares:
            its_logits, its_shares = self._forward(batch)
            logits.append(its_logits[:, : len(self.classes)])
            shares.append(thinned(its_shares) * weight)
        return LogitMaps(self.classes, logits, torch.hstack(shares))

    def export(self, rule: DecisionRule) -> Graph:
        return Finished(self.network, rule).export()

    def _forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits and shares, at half size."""
        rgb, codes = (torch.from_numpy(each).to(self.device) for each in (batch.rgb, batch.codes))
        with torch.autocast("cpu", torch.bfloat16, self.in_bfloat16):
            logits = self.network(rgb.permute(0, 3, 1, 2)).float()
        classes = torch.arange(len(self.classes), device=self.device).view(-1, 1, 1)
        return logits, functional.avg_pool2d((codes[:, None] == classes).float(), 2)
