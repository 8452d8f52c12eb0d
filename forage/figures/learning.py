"""A network's training and held-out curves."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from forage.figures.style import ACCENT, FAINT, add_legend, as_png


@as_png
def learning_figure(checkpoints: Sequence[Sequence[float | None]]) -> Figure:
    """Each has its minutes, steps, training loss and IoU, and held-out loss and IoU or None."""
    minutes, _, *scores = np.array(checkpoints, np.float64).reshape(-1, 6).T
    held = ~np.isnan(scores[2])
    figure = Figure(figsize=(7, 3.2))
    for axes, title, training, held_out in zip(
        figure.subplots(1, 2), ("Loss", "Mean IoU"), scores[:2], scores[2:], strict=True
    ):
        lines = [
            *axes.plot(minutes[held], held_out[held], "o-", color=ACCENT),
            *axes.plot(minutes[held], training[held], "o-", color=FAINT),
            *axes.plot(minutes[~held], training[~held], "o--", color=FAINT, markerfacecolor="white"),
        ]
        axes.update_datalim([(0, 0)])
        axes.set(title=title, xlabel="minutes", xlim=(0, None), ylim=(0, None))
    add_legend(figure, lines, ["held-out ground", "training ground", "then all the labels"])
    return figure
