"""Fault and attack suites: all that only an agent needs."""
