"""Every choice that goes into fine-tuning. The defaults serve all data; a benchmark varies them."""

from dataclasses import dataclass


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
class DeepRecipe:
    """How to fine-tune.

    Attributes
    ----------
    first, restart
        The cycle that leaves ground out to be scored, and the one on all the labels.
    backbone_rate, layer_decay
        The last backbone layer's share of the decoder's rate, and each earlier layer's of the next one's.
    small_crops, large_crops
        How many make a step, and their side.
    harsh_share
        Of the crops; the others vary gently.
    balance
        The share of crops that give each class an equal turn.
    """

    first: Cycle = Cycle(3e-3, 0.1, 0.7)
    restart: Cycle = Cycle(2e-3, 0, 0.5)
    backbone_rate: float = 0.15
    layer_decay: float = 0.5
    small_crops: tuple[int, int] = (5, 128)
    large_crops: tuple[int, int] = (3, 224)
    harsh_share: float = 0.35
    balance: float = 0.5
    pasted_per_crop: int = 1
