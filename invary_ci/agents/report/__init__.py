"""The tables of fault and attack suites."""
