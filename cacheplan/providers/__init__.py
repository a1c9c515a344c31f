"""Each API's request shapes, validity rules and prefix cache."""
