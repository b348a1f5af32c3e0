"""The process that calls a function kernel.

It runs in the kernel's own interpreter, so it needs only Python 3.9 and NumPy, and torch for torch kernels.
"""
