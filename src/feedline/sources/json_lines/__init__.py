"""The parts of from_jsonl: its two parsers, and how keys get their types."""
