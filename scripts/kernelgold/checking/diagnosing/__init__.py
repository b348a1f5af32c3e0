"""Where and why an output is wrong. Nothing here changes a verdict's status."""
