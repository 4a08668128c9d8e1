"""A history of nights, and the watch on a provider: all that only those need."""
