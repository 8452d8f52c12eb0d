"""A network while it learns, on a GPU if there is one."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from forage.errors import ModelError
from forage.model.graph import Graph
from forage.scoring import Confusion
from forage.training.deep import objective
from forage.training.deep.backbones import Backbone
from forage.training.deep.crops import Batch, Crops
from forage.training.deep.recipe import Cycle, DeepRecipe
from forage.training.deep.segmenter import Finished, Segmenter

Squares = Sequence[tuple[Batch, float]]

_WARM_UP_SHARE = 0.05


class Tuner:
    def __init__(self, backbone: Backbone, classes: Sequence[str], recipe: DeepRecipe) -> None:
        self.classes, self.steps = tuple(classes), 0
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        # Where the CPU has instructions for bfloat16, it nearly halves a step's time. Elsewhere it is far slower.
        self.in_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
        self.network = Segmenter(backbone, len(classes) - 1)
        self.network.to(self.device, memory_format=torch.channels_last)
        groups = [{"params": [each for each in self.network.parameters() if each.requires_grad], "share": 1}]
        for depth, layer in enumerate(reversed(backbone.tuned)):
            share = backbone.rate * recipe.backbone_rate * recipe.layer_decay**depth
            groups.append({"params": list(layer.parameters()), "share": share})
        self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.02, fused=True)

    def advance(self, crops: Crops, cycle: Cycle, done: float) -> float:
        """Take the step that is due when `done` of the `cycle` has passed."""
        for layer in self.network.backbone.tuned:
            layer.requires_grad_(done >= cycle.decoder_only_share)
        rate = cycle.top_rate * min(0.05 + done / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * done)) / 2
        return self.step(next(crops.small if done < cycle.small_crop_share else crops.large), rate)

    def step(self, batch: Batch, rate: float) -> float:
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]
        self.network.train()
        loss = objective.loss(*self._answer(batch))
        if not loss.isfinite():
            raise ModelError("Fine-tuning diverged. Try another --seed or --backbone.")
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.steps += 1
        return loss.item()

    @torch.no_grad()
    def answers(self, squares: Squares) -> tuple[Tensor, Tensor]:
        """Logits and weighted shares, at every fourth pixel each way."""
        self.network.eval()
        found = [(*self._answer(batch, 2), weight) for batch, weight in squares]
        return (
            torch.hstack([logits for logits, _, _ in found]),
            torch.hstack([shares * weight for _, shares, weight in found]),
        )

    def count(self, logits: Tensor, shares: Tensor) -> Confusion:
        counts = torch.zeros(len(shares), len(shares), dtype=torch.float64, device=self.device)
        counts.index_add_(1, objective.decide(logits), shares.double())
        return Confusion(self.classes, counts.round().cpu().numpy().astype(np.int64))

    def export(self, squares: Squares) -> tuple[Graph, Confusion]:
        """The network as it is now, set to give the labelled areas of `squares`, and its counts on them."""
        logits, shares = self.answers(squares)
        offsets = objective.unbiased_offsets(logits, shares)
        return Finished(self.network, offsets).export(), self.count(logits + offsets[:, None], shares)

    def _answer(self, batch: Batch, every: int = 1) -> tuple[Tensor, Tensor]:
        rgb, codes = (torch.from_numpy(each).to(self.device) for each in batch)
        with torch.autocast("cpu", torch.bfloat16, self.in_bfloat16):
            logits = self.network(rgb.permute(0, 3, 1, 2)).float().transpose(0, 1)
        classes = torch.arange(len(self.classes), device=self.device).view(-1, 1, 1, 1)
        shares = functional.avg_pool2d((codes == classes).float(), 2)
        return logits[..., ::every, ::every].flatten(1), shares[..., ::every, ::every].flatten(1)
