"""What a suite runs: a prompt, a function or a command."""
