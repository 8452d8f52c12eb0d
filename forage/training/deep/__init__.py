"""Fine-tuning a pretrained network. Only this package imports PyTorch, and only `--deep` imports it."""
