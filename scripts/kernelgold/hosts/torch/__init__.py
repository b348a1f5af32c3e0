"""A host program on PyTorch for every built-in family: the independent baseline beside a user's kernel."""
