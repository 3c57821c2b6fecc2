"""Types, columns and errors: what every other layer shares."""
