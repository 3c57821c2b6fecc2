"""Runs a plan on threads, in chunks of columns."""
