"""Steps for numbers, labels and frames."""
