"""Compress, summarize, extract, classify and recall."""
