"""A loopback endpoint that passes a program's model calls to the recorder."""
