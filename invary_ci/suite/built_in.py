"""Importing this makes every built-in check known by its name."""

from invary_ci.agents.checks import judge as episodes
from invary_ci.checks.replies import judge as replies

__all__ = ["episodes", "replies"]
