"""The recall tool, answered within a call: its rounds, their one stream, and their place in later requests."""
