"""How many faulty kernels `kernelgold test` finds, how fast, and how far it shrinks their cases."""
