"""The bridge to PyTorch, and what its trainers need."""
