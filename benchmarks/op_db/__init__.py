"""Judge each deterministic operator of PyTorch's op_db as its own reference."""
