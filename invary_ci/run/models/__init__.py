"""The kinds of suite in which Invary writes the request."""
