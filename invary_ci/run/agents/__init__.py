"""The kinds of suite that run the user's agent."""
