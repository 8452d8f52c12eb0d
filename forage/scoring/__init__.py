"""A map against labels, or one set of labels against another."""

from forage.scoring.confusion import Confusion, Score

__all__ = ["Confusion", "Score"]
