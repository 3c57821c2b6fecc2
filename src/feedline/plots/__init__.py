"""Figures of data, through Matplotlib."""
