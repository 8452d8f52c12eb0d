"""What a network says of labelled squares, and how it is best read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from forage.scoring import Confusion
from forage.training.deep import objective
from forage.training.deep.voting import VOTES_PX, voted


class Reading(NamedTuple):
    """From a network's logits to a map's: the species are voted on, and then each logit gets its offset."""

    vote_px: int
    offsets: Tensor

    def of(self, logits: Tensor) -> Tensor:
        return voted(logits, self.vote_px) + self.offsets.view(-1, 1, 1)


@dataclass(frozen=True)
class Answers:
    """Each square's logits at half size, and the weighted shares of all of them, `thinned`."""

    classes: tuple[str, ...]
    logits: Sequence[Tensor]
    shares: Tensor

    def unbiased(self, vote_px: int = 0) -> Reading:
        """The reading that gives the labelled areas of these squares."""
        logits = torch.hstack([thinned(voted(each, vote_px)) for each in self.logits])
        return Reading(vote_px, objective.unbiased_offsets(logits, self.shares))

    def loss(self, reading: Reading) -> float:
        return objective.loss(self._read(reading), self.shares).item()

    def count(self, reading: Reading) -> Confusion:
        counts = self.shares.new_zeros((len(self.classes),) * 2, dtype=torch.float64)
        counts.index_add_(1, objective.decide(self._read(reading)), self.shares.double())
        return Confusion(self.classes, counts.round().cpu().numpy().astype(np.int64))

    def mean_iou(self, reading: Reading) -> float:
        return self.count(reading).mean_iou or 0.0

    def _read(self, reading: Reading) -> Tensor:
        return torch.hstack([thinned(reading.of(each)) for each in self.logits])


def best_reading(seen: Answers, unseen: Answers) -> Reading:
    """A vote mends large plants, but small ones of several species outvote each other. So it is tried."""
    return max(map(seen.unbiased, VOTES_PX), key=unseen.mean_iou)


def thinned(planes: Tensor) -> Tensor:
    """(classes, pixels) at every other place each way, from (n, classes, height, width)."""
    return objective.by_class(planes[..., ::2, ::2])
