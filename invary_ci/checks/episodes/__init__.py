"""The checks on what an agent did in one episode."""
