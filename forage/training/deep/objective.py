"""What the network is fitted to, and where its two decisions are then placed.

Logits and shares are (classes, pixels). A pixel's shares say how much of it each class was labelled on.
"""

import torch
from torch import Tensor
from torch.nn import functional

_FEW_PIXELS = 100
_MAX_OFFSET, _STEP, _ROUNDS = 4, 0.0625, 2
_LEAN = 0.4
"""A species' usual offset, for each e-fold by which it is rarer than the commonest."""
_FLOWER_DRIFT, _SPECIES_DRIFT = 0.001, 0.015
"""What it costs to leave the usual offset. On labels known by heart, even a large move mends little."""


def by_class(planes: Tensor) -> Tensor:
    """From (n, classes, height, width)."""
    return planes.transpose(0, 1).flatten(1)


def loss(logits: Tensor, shares: Tensor) -> Tensor:
    """Cross-entropy of each decision, and Dice of both together, in which every species counts alike."""
    known, plants = shares.sum(dim=0), shares[1:]
    finding = (functional.softplus(logits[0]) * known - logits[0] * plants.sum(dim=0)).sum()
    naming = -(logits[1:].log_softmax(dim=0) * plants).sum()
    surprise = finding / known.sum().clamp(min=1) + naming / plants.sum().clamp(min=1) / 2
    found = logits[0].sigmoid() * logits[1:].softmax(dim=0)
    overlap, areas = (found * plants).sum(dim=1), (found * known + plants).sum(dim=1)
    return surprise + 1 - ((2 * overlap + _FEW_PIXELS) / (areas + _FEW_PIXELS)).mean()


def decide(logits: Tensor) -> Tensor:
    return (logits[1:].T.contiguous().argmax(dim=1) + 1) * (logits[0] > 0)


def unbiased_offsets(logits: Tensor, shares: Tensor) -> Tensor:
    """What to add to each logit so that every species is mapped over about as much ground as it covers.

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
