"""The folders that tensorflow-datasets prepares."""
