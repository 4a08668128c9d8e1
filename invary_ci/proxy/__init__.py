"""A loopback endpoint that passes a program's calls to the recorder."""
