"""JSON: a careful parser and a quick one, which from_jsonl and Json share."""
