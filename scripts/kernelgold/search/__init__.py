"""Find the cases on which a kernel fails, shrink them, and say what they share."""
