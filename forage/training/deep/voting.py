"""A network names a plant in patches. The flower pixels around each place therefore vote on its species."""

import torch
from torch import Tensor
from torch.nn import functional

VOTES_PX = (0, 12, 24)
"""The reaches to choose from. Any more would see past the margin where a map's pieces join."""
_CELL_PX = 8


def voted(logits: Tensor, vote_px: int) -> Tensor:
    """Half-size logits, with each species' replaced by its mean over the flowers nearby.

    `vote_px` is the standard deviation of a Gaussian, in pixels of the picture. Ground has no say, and the
    flower logit is left alone, so edges stay where they were.
    """
    if not vote_px:
        return logits
    flower, species = logits[:, :1], logits[:, 1:]
    say = flower.sigmoid() + 1e-6
    cells = functional.avg_pool2d(torch.cat([say, say * species], dim=1), _CELL_PX // 2)
    sums = _blurred(cells, vote_px / _CELL_PX)
    means = functional.interpolate(sums[:, 1:] / sums[:, :1], logits.shape[2:], mode="bilinear")
    return torch.cat([flower, means], dim=1)


def _blurred(planes: Tensor, sigma: float) -> Tensor:
    radius, count = round(2 * sigma), planes.shape[1]
    bell = torch.exp(-0.5 * (torch.arange(-radius, radius + 1).to(planes) / sigma) ** 2)
    return functional.conv2d(planes, bell.outer(bell).repeat(count, 1, 1, 1), padding=radius, groups=count)
