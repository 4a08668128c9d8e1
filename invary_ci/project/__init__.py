"""The files of a user's project as frozen values: its settings, and the parts of its suites."""
