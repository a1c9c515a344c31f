"""Checks the cache model against a live API, for `cacheplan check`."""
