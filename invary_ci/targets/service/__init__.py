"""The target that is a service."""
