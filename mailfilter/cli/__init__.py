"""One module a command: its arguments, wiring and exit status."""
