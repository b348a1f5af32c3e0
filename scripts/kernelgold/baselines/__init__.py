"""Each built-in family on PyTorch, as a function kernel: `kernelgold.baselines.FAMILY:run`."""
