"""From labels to a cross-validated model of any kind."""
