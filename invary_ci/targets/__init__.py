"""What a suite runs: a prompt, a function, a command or tests."""
