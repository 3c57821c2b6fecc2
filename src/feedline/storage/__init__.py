"""Files, local or remote: finding, reading, inflating and replacing them."""
