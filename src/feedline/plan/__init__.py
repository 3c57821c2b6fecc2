"""What to run, as plain data, checked when it is built."""
