"""Taking and judging episodes."""
