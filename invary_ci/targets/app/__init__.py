"""The target that is a function or a command. Services, tests and agents build on it."""
