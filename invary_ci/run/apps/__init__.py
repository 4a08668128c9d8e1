"""The kinds of suite in which the user's application writes the requests."""
