"""Searching for defects that nobody wrote a case for, and shrinking them to small cases."""
