"""A network while it learns, on a GPU if there is one."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from forage.errors import ModelError
from forage.model.graph import Graph
from forage.training.deep import objective
from forage.training.deep.answers import Answers, Reading, thinned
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
        # bfloat16 nearly halves a step's time, but only on a CPU that has instructions for it.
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
        loss = objective.loss(*map(objective.by_class, self._answer(batch)))
        if not loss.isfinite():
            raise ModelError("Fine-tuning diverged. Try another --seed or --backbone.")
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.steps += 1
        return loss.item()

    @torch.no_grad()
    def answers(self, squares: Squares) -> Answers:
        self.network.eval()
        logits, shares = [], []
        for batch, weight in squares:
            its_logits, its_shares = self._answer(batch)
            logits.append(its_logits)
            shares.append(thinned(its_shares) * weight)
        return Answers(self.classes, logits, torch.hstack(shares))

    def export(self, reading: Reading) -> Graph:
        return Finished(self.network, reading).export()

    def _answer(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits and shares, at half size."""
        rgb, codes = (torch.from_numpy(each).to(self.device) for each in batch)
        with torch.autocast("cpu", torch.bfloat16, self.in_bfloat16):
            logits = self.network(rgb.permute(0, 3, 1, 2)).float()
        classes = torch.arange(len(self.classes), device=self.device).view(-1, 1, 1)
        return logits, functional.avg_pool2d((codes[:, None] == classes).float(), 2)
