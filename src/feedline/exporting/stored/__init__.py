"""A manifest as the file feedline.json and its assets, and back."""
