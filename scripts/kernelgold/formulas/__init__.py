"""References that are plain NumPy or torch functions. docs/error-model.md says how they get their σ."""
