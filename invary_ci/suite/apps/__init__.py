"""Suites that run the user's own application or tests."""
