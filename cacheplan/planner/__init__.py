"""The decision and the conversation state around it. Nothing here does I/O."""
