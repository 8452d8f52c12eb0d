"""Fine-tuning: batches of crops, and the optimiser's steps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from forage.classes import UNKNOWN, count_classes
from forage.dataset.augment import GENTLE, HARSH, CopyPaste, Crop, CropSampler, jitter_colours
from forage.dataset.tiles import Tile, thin_out
from forage.errors import ModelError
from forage.models.deep import objective
from forage.models.deep.network import Backbone, Finished, Segmenter
from forage.models.deep.objective import DecisionRule, LogitMaps, thinned
from forage.models.deep.predictor import NEUTRAL, Graph

_STEPS_AT_ONCE = 16
_WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class Cycle:
    """One fall of the learning rate, along a cosine. Shares are of the cycle's time.

    Attributes
    ----------
    top_rate
        The decoder's.
    decoder_only_share
        At first the backbone is frozen, so that a random decoder doesn't disturb it.
    small_crop_share
        Small crops give more, and more varied, steps. Large ones then teach the use of surroundings.
    """

    top_rate: float
    decoder_only_share: float
    small_crop_share: float


@dataclass(frozen=True)
class DeepSettings:
    """How to fine-tune.

    Attributes
    ----------
    first, restart
        The cycle that holds a fold out, and the one on all the labels.
    backbone_rate, layer_decay
        The last backbone layer's share of the decoder's rate, and each earlier layer's of the next one's.
    small_crops, large_crops
        How many make a step, and their side.
    harsh_share
        Of the crops; the others vary gently.
    balance
        The share of crops that give each class an equal turn.
    """

    first: Cycle = Cycle(top_rate=3e-3, decoder_only_share=0.1, small_crop_share=0.7)
    restart: Cycle = Cycle(top_rate=2e-3, decoder_only_share=0, small_crop_share=0.5)
    backbone_rate: float = 0.15
    layer_decay: float = 0.5
    small_crops: tuple[int, int] = (5, 128)
    large_crops: tuple[int, int] = (3, 224)
    harsh_share: float = 0.35
    balance: float = 0.5
    pasted_per_crop: int = 1


class Batch(NamedTuple):
    """(n, side, side, 3) colours, and (n, side, side) classes or ``UNKNOWN``."""

    rgb: NDArray[np.uint8]
    codes: NDArray[np.uint8]


class BatchLoader:
    """An endless supply of batches, through the same crops as the window model learns from."""

    def __init__(
        self, tiles: Sequence[Tile], class_count: int, settings: DeepSettings, rng: np.random.Generator
    ) -> None:
        self.settings = settings
        self.rng = rng
        self.sampler = CropSampler(tiles, class_count, rng, settings.balance)
        self.copy_paste = CopyPaste(tiles, class_count)
        self.small, self.large = self._batches(*settings.small_crops), self._batches(*settings.large_crops)

    def _batches(self, size: int, side_px: int) -> Iterator[Batch]:
        harsh = round(size * _STEPS_AT_ONCE * self.settings.harsh_share)
        while True:
            crops = []
            for augmentation, count in ((HARSH, harsh), (GENTLE, size * _STEPS_AT_ONCE - harsh)):
                for crop in self.sampler.crops(count, side_px, augmentation):
                    self.copy_paste.paste_into(crop, self.settings.pasted_per_crop, self.rng)
                    crops.append(jitter_colours(crop, augmentation, self.rng))
            for chosen in self.rng.permutation(len(crops)).reshape(-1, size):
                yield _batch([crops[index] for index in chosen], side_px)


def sample_squares(
    tiles: Sequence[Tile], class_count: int, budget_px: float, side_px: int, rng: np.random.Generator
) -> list[tuple[Batch, float]]:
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
    batch = Batch(np.tile(np.array(NEUTRAL, np.uint8), (*shape, 1)), np.full(shape, UNKNOWN, np.uint8))
    for crop, rgb, codes in zip(crops, *batch, strict=True):
        part = np.s_[: min(len(crop.codes), side_px), : min(crop.codes.shape[1], side_px)]
        np.copyto(rgb[part], crop.rgb[part], where=crop.valid[part][..., None])
        codes[part] = crop.codes[part]
    return batch


Squares = Sequence[tuple[Batch, float]]


class Trainer:
    """A network while it learns, on a GPU if there is one."""

    def __init__(self, backbone: Backbone, classes: Sequence[str], settings: DeepSettings) -> None:
        self.classes = tuple(classes)
        self.steps = 0
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        # bfloat16 nearly halves a step's time, but only on a CPU that has instructions for it.
        self.in_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
        self.network = Segmenter(backbone, len(classes) - 1)
        self.network.to(self.device, memory_format=torch.channels_last)
        groups = [{"params": [each for each in self.network.parameters() if each.requires_grad], "share": 1}]
        for depth, layer in enumerate(reversed(backbone.tuned)):
            share = backbone.rate * settings.backbone_rate * settings.layer_decay**depth
            groups.append({"params": list(layer.parameters()), "share": share})
        self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.02, fused=True)

    def advance(self, batches: BatchLoader, cycle: Cycle, done: float) -> float:
        """Take the step that is due when `done` of the `cycle` has passed."""
        for layer in self.network.backbone.tuned:
            layer.requires_grad_(done >= cycle.decoder_only_share)
        rate = cycle.top_rate * min(0.05 + done / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * done)) / 2
        return self.step(next(batches.small if done < cycle.small_crop_share else batches.large), rate)

    def step(self, batch: Batch, rate: float) -> float:
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]
        self.network.train()
        loss = objective.loss(*map(objective.by_class, self._forward(batch)))
        if not loss.isfinite():
            raise ModelError("Fine-tuning diverged. Try another --seed or --backbone.")
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.steps += 1
        return loss.item()

    @torch.no_grad()
    def predict(self, squares: Squares) -> LogitMaps:
        self.network.eval()
        logits, shares = [], []
        for batch, weight in squares:
            its_logits, its_shares = self._forward(batch)
            logits.append(its_logits)
            shares.append(thinned(its_shares) * weight)
        return LogitMaps(self.classes, logits, torch.hstack(shares))

    def export(self, rule: DecisionRule) -> Graph:
        return Finished(self.network, rule).export()

    def _forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits and shares, at half size."""
        rgb, codes = (torch.from_numpy(each).to(self.device) for each in batch)
        with torch.autocast("cpu", torch.bfloat16, self.in_bfloat16):
            logits = self.network(rgb.permute(0, 3, 1, 2)).float()
        classes = torch.arange(len(self.classes), device=self.device).view(-1, 1, 1)
        return logits, functional.avg_pool2d((codes[:, None] == classes).float(), 2)
