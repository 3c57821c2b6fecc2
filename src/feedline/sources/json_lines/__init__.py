"""The parts of from_jsonl: how keys get their types, in memory or in one pass."""
