"""What the network is fitted to, and where its two decisions are then placed.

Logits and shares are (classes, pixels). A pixel's shares weight how much of it each class was labelled on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from forage.metrics import Confusion

_FEW_PIXELS = 100
_MAX_OFFSET, _STEP, _ROUNDS = 4, 0.0625, 2
_LEAN = 0.4
"""A species' usual offset, for each e-fold by which it is rarer than the commonest."""
_FLOWER_DRIFT, _SPECIES_DRIFT = 0.001, 0.015
"""What it costs to leave the usual offset. On labels known by heart, even a large move mends little."""
VOTES_PX = (0, 12, 24)
"""The reaches to choose from. Any more would see past the margin where a map's pieces join."""
_CELL_PX = 8


def by_class(planes: Tensor) -> Tensor:
    """From (n, classes, height, width)."""
    return planes.transpose(0, 1).flatten(1)


def loss(logits: Tensor, shares: Tensor) -> Tensor:
    """Cross-entropy of each decision, and Dice of both together, in which every species counts alike."""
    known, plants = shares.sum(dim=0), shares[1:]
    binary_cross_entropy = (functional.softplus(logits[0]) * known - logits[0] * plants.sum(dim=0)).sum()
    species_cross_entropy = -(logits[1:].log_softmax(dim=0) * plants).sum()
    cross_entropy = (
        binary_cross_entropy / known.sum().clamp(min=1)
        + species_cross_entropy / plants.sum().clamp(min=1) / 2
    )
    found = logits[0].sigmoid() * logits[1:].softmax(dim=0)
    overlap, areas = (found * plants).sum(dim=1), (found * known + plants).sum(dim=1)
    return cross_entropy + 1 - ((2 * overlap + _FEW_PIXELS) / (areas + _FEW_PIXELS)).mean()


def centre_loss(logits: Tensor, heat: Tensor, known: Tensor) -> Tensor:
    """Binary cross-entropy with the centres' heat map, per unit of heat so that sparse blooms count."""
    errors = functional.binary_cross_entropy_with_logits(logits, heat, known, reduction="sum")
    return errors / ((heat * known).sum() + _FEW_PIXELS)


def decide(logits: Tensor) -> Tensor:
    return (logits[1:].T.contiguous().argmax(dim=1) + 1) * (logits[0] > 0)


def unbiased_offsets(logits: Tensor, shares: Tensor) -> Tensor:
    """What to add to each logit so that every species is mapped over about as many pixels as it covers.

    Crops favour flowers and rare species, so a briefly tuned network expects too many of them, as the
    labelled areas show. A longer run learns a rare species' few plants by heart, and misses new ones. The
    labels can't show that, so where they say little, the offsets lean towards the rare.
    """
    known, areas = shares.sum(dim=0), shares[1:].sum(dim=1)
    offsets = torch.zeros(len(logits), device=logits.device)
    offsets[0] = _offset_for(areas.sum(), logits[0], known, 0, _FLOWER_DRIFT)
    is_flower = logits[0] + offsets[0] > 0
    species, known = logits[1:, is_flower], known[is_flower]
    leans = (_LEAN * ((areas.max() + 1) / (areas + 1)).log() * (areas > 0)).tolist()
    for index in _ROUNDS * areas.argsort(descending=True)[1:].tolist():
        rivals = species + offsets[1:, None]
        rivals[index] = -torch.inf
        margins, usual = species[index] - rivals.amax(dim=0), leans[index]
        offsets[1 + index] = _offset_for(areas[index], margins, known, usual, _SPECIES_DRIFT)
    return offsets


def _offset_for(area: Tensor, margins: Tensor, weights: Tensor, usual: float, drift: float) -> Tensor:
    """The offset near `usual` that leaves about `area` of the margins positive."""
    offsets = torch.arange(-_MAX_OFFSET, _MAX_OFFSET, _STEP, device=margins.device)
    first_positive = torch.bucketize(-margins, offsets, right=True)
    mapped = torch.bincount(first_positive, weights, len(offsets) + 1).cumsum(dim=0)[:-1]
    bias = ((mapped + 1) / (area + 1)).log()
    return offsets[(bias**2 + drift * (offsets - usual) ** 2).argmin()]


def voted(logits: Tensor, vote_px: int) -> Tensor:
    """Half-size logits, with each species' replaced by its mean over the flowers nearby.

    `vote_px` is the standard deviation of a Gaussian, in pixels of the picture. Ground has no say, and the
    flower logit is left alone, so edges stay where they were.
    """
    if not vote_px:
        return logits
    flower, species = logits[:, :1], logits[:, 1:]
    weight = flower.sigmoid() + 1e-6
    cells = functional.avg_pool2d(torch.cat([weight, weight * species], dim=1), _CELL_PX // 2)
    sums = _blurred(cells, vote_px / _CELL_PX)
    means = functional.interpolate(sums[:, 1:] / sums[:, :1], logits.shape[2:], mode="bilinear")
    return torch.cat([flower, means], dim=1)


def _blurred(planes: Tensor, sigma: float) -> Tensor:
    radius, count = round(2 * sigma), planes.shape[1]
    bell = torch.exp(-0.5 * (torch.arange(-radius, radius + 1).to(planes) / sigma) ** 2)
    return functional.conv2d(planes, bell.outer(bell).repeat(count, 1, 1, 1), padding=radius, groups=count)


class DecisionRule(NamedTuple):
    """From a network's logits to a map's: the species are voted on, and then each logit gets its offset."""

    vote_px: int
    offsets: Tensor

    def apply(self, logits: Tensor) -> Tensor:
        return voted(logits, self.vote_px) + self.offsets.view(-1, 1, 1)


@dataclass(frozen=True)
class LogitMaps:
    """Each square's logits at half size, and the weighted shares of all of them, `thinned`."""

    classes: tuple[str, ...]
    logits: Sequence[Tensor]
    shares: Tensor

    def unbiased(self, vote_px: int = 0) -> DecisionRule:
        """The rule that gives the labelled areas of these squares."""
        logits = torch.hstack([thinned(voted(each, vote_px)) for each in self.logits])
        return DecisionRule(vote_px, unbiased_offsets(logits, self.shares))

    def loss(self, rule: DecisionRule) -> float:
        return loss(self._decided(rule), self.shares).item()

    def mean_iou(self, rule: DecisionRule) -> float:
        counts = self.shares.new_zeros((len(self.classes),) * 2, dtype=torch.float64)
        counts.index_add_(1, decide(self._decided(rule)), self.shares.double())
        return Confusion(self.classes, counts.round().cpu().numpy().astype(np.int64)).mean_iou or 0.0

    def _decided(self, rule: DecisionRule) -> Tensor:
        return torch.hstack([thinned(rule.apply(each)) for each in self.logits])


def best_rule(seen: LogitMaps, unseen: LogitMaps) -> DecisionRule:
    """A vote mends large plants, but small ones of several species outvote each other. So it is tried."""
    return max(map(seen.unbiased, VOTES_PX), key=unseen.mean_iou)


def thinned(planes: Tensor) -> Tensor:
    """(classes, pixels) at every other place each way, from (n, classes, height, width)."""
    return by_class(planes[..., ::2, ::2])
