"""How a deep model's network was fine-tuned. This record travels in the model file."""

from dataclasses import astuple, dataclass

from forage.display import Part, Table


@dataclass(frozen=True)
class Checkpoint:
    """Scores on small samples of the labelled ground. None is held out in the last cycle."""

    minutes: float
    steps: int
    training_loss: float
    training_iou: float
    held_out_loss: float | None = None
    held_out_iou: float | None = None

    def __str__(self) -> str:
        held_out = "" if self.held_out_iou is None else f", {self.held_out_iou:.3f} held out"
        return f"Step {self.steps:,}: mean IoU {self.training_iou:.3f} on training ground{held_out}"


@dataclass(frozen=True)
class FineTuning:
    """`vote_px` is how far around a pixel the flowers vote on its species. The curve is without that vote."""

    backbone: str
    device: str
    curve: tuple[Checkpoint, ...]
    vote_px: int

    def describe(self) -> list[Part]:
        columns = ["minutes", "steps", "training loss", "training IoU", "held-out loss", "held-out IoU"]
        return [
            f"Fine-tuned from {self.backbone} on the {'CPU' if self.device == 'cpu' else 'GPU'}:",
            Table(columns, [astuple(checkpoint) for checkpoint in self.curve]),
            f"The flowers within about {self.vote_px} px vote on each pixel's species."
            if self.vote_px
            else "Each pixel's species is named without a vote of the flowers around it.",
        ]

    def illustration(self) -> bytes:
        from forage.figures.learning import learning_figure

        return learning_figure([astuple(checkpoint) for checkpoint in self.curve])
