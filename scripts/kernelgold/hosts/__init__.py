"""Host programs that come with kernelgold."""
