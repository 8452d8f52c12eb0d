"""The window grid and its kernels: arrays in, arrays out."""
