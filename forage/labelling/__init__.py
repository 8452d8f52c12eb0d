"""What to label: chips of a mosaic, chosen to teach a model the most."""
