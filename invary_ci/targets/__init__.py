"""What a suite runs: a prompt, a function, a command, a service or tests."""
