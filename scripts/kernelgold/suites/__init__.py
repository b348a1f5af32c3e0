"""Other suites' tasks as families. Only the readers know their formats: cann_bench, kernelbench and ttk."""
