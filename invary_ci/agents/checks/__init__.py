"""The checks on an episode. No I/O."""
