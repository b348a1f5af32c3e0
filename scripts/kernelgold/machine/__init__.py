"""What this machine has and lends: cards, ports, processes, and torch's devices."""
