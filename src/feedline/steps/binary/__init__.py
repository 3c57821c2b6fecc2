"""Steps that decode binary formats."""
