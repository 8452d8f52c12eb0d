"""Generated scenes with exact labels, for the demo and for tests. Scores on them are not accuracy."""
