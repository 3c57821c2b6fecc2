"""One file an operation: its checks, its traits, its identity, and how it runs by position and as a stream."""
