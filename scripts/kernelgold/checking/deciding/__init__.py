"""Whether each output is right, and what a pass is worth. docs/verdict.md describes the tests."""
