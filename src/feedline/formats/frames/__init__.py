"""pandas DataFrames and Series: reading them safely, and turning them into arrays."""
