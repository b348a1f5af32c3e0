"""What describes an operator and its cases, and what follows from that alone."""
