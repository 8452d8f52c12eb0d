def command() -> None:
    """Train a model."""
