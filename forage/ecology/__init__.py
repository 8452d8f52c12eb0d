"""What maps mean for bees: patches, plots, hives and seasons."""
