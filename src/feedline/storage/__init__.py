"""Local files: finding, reading, inflating and replacing them."""
