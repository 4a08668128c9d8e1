"""What a team does with its files: accept, refresh, merge, keep, import, validate."""
