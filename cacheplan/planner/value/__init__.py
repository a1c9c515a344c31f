"""Estimates which old content will be needed again, and picks what an edit keeps."""
