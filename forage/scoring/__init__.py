"""A map against labels, or one set of labels against another."""

from forage.scoring.agreement import Agreement
from forage.scoring.comparison import Comparison
from forage.scoring.confusion import Confusion, Score
from forage.scoring.run import compare

__all__ = ["Agreement", "Comparison", "Confusion", "Score", "compare"]
