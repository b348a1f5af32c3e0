"""How often each rule rejects a right output or accepts a faulty one: `python -m benchmarks.verdicts`."""
