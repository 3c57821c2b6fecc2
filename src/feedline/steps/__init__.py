"""The built-in steps, and the base class for users' own."""
