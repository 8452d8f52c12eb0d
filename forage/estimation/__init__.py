"""Design-based estimates, with intervals, from a random sample of checks."""
