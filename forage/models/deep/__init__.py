"""The optional model: a fine-tuned network behind a gate of window features."""
