"""Bytes to arrays and back. Nothing here knows of plans or threads."""
