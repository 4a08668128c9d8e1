"""Applying `assert` to the samples of any kind of suite."""
