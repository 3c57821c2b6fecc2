"""Hands batches to frameworks. Each is imported only when it is asked for."""
