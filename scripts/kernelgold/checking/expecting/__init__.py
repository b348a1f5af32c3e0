"""What a case's outputs should be: its golden, and its reference with each element's σ."""
