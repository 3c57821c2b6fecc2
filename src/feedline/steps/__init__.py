"""The built-in steps. Each has a file, with its one implementation over whole columns, and its graph form."""
