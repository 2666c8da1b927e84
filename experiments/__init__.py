"""Scripts that reproduce figures. Run one with python -m experiments.NAME, or all with python -m experiments."""
