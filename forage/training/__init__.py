"""Samples, augmentation, folds and fitting."""

from forage.training.run import train

__all__ = ["train"]
