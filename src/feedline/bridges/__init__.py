"""Hands batches to frameworks. Each bridge imports its framework only when called."""
