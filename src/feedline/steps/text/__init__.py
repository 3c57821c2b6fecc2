"""Steps for text."""
