"""Where the decisions fall. The likeliest class at each pixel would all but erase a rare species."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from forage.model.second_look import SecondLook

_THRESHOLDS = np.arange(-6, 4, 0.125)
_OFFSET_STEPS = np.arange(-2, 2.1, 0.25)
_AREA_PENALTY = 0.1
"""The share of its IoU that a species forfeits for being mapped e times too large or too small."""
_DRIFT_PENALTY = 0.02
"""A decision leaves its usual place only for a clear gain, since a few plants can mislead."""


def choose_thresholds(
    look: SecondLook,
    flower_logit: NDArray[np.floating],
    species_logits: NDArray[np.floating],
    codes: NDArray[np.uint8],
    weights: NDArray[np.float64],
    usual_offsets: NDArray[np.float64],
) -> SecondLook:
    """Give `look` the offsets and thresholds with the best mean IoU at unbiased areas, on weighted pixels."""
    count = len(usual_offsets)
    areas = np.bincount(codes, weights, count + 1)[1:]
    could_be = flower_logit > _THRESHOLDS[0]
    level = np.searchsorted(_THRESHOLDS, flower_logit[could_be]) - 1
    logits, truth, weights = species_logits[:, could_be], codes[could_be].astype(int) - 1, weights[could_be]

    def merits(chosen: NDArray[np.intp]) -> NDArray[np.float64]:
        """(species, thresholds)"""
        mapped, right = (
            np.bincount(chosen * len(_THRESHOLDS) + level, counted, count * len(_THRESHOLDS))
            .reshape(count, -1)[:, ::-1].cumsum(axis=1)[:, ::-1]
            for counted in (weights, weights * (chosen == truth))
        )  # fmt: skip
        iou = right / np.maximum(mapped + areas[:, None] - right, 1)
        bias = np.abs(np.log((mapped + 1) / (areas[:, None] + 1)))
        return iou * (1 - _AREA_PENALTY * bias) - _DRIFT_PENALTY * _THRESHOLDS**2

    offsets = usual_offsets.copy()
    for species in np.tile(np.flatnonzero(areas), 2 * (count > 1)):
        others = np.where(np.arange(count)[:, None] == species, -np.inf, logits + offsets[:, None])
        rival, lead = others.argmax(axis=0), others.max(axis=0) - logits[species] - usual_offsets[species]
        gains = [merits(np.where(step > lead, species, rival)).max(axis=1).sum() for step in _OFFSET_STEPS]
        offsets[species] = (
            usual_offsets[species] + _OFFSET_STEPS[np.argmax(gains - _DRIFT_PENALTY * _OFFSET_STEPS**2)]
        )
    thresholds = _THRESHOLDS[merits((logits + offsets[:, None]).argmax(axis=0)).argmax(axis=1)]
    return replace(look, species_offsets=tuple(offsets.tolist()), thresholds=tuple(thresholds.tolist()))
