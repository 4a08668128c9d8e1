"""The commands. Each module that is named after one is loaded only to run it, or for `--help`."""
