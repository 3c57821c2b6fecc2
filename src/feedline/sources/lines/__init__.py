"""What from_jsonl and from_text share, to read files that are too large to hold."""
