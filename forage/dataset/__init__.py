"""Training data: labelled tiles, their folds and their augmentation."""
