"""One adapter an agent: its command, its credentials, and its output as transcript entries."""
