"""Binary files that a line of notation describes."""
