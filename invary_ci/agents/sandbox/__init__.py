"""Runs an agent against tools, a ledger and faults."""
