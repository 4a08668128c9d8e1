"""What runs in the user's interpreter. It imports nothing else of Invary's, and suits Python 3.9.

Invary and a worker share a folder. Invary puts `settings.json` there, and `input` for each sample.
A sample leaves `stdout`, `stderr` and `result.json`.
"""
