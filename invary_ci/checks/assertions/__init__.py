"""The entries of `assert`: what the user asks of a sample, each a check of its own."""
