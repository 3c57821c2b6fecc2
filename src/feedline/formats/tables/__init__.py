"""Tables of text and of Arrow arrays."""
