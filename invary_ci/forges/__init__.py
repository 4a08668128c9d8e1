"""The action: its inputs and outputs, annotations, comments, pull requests and issues."""
