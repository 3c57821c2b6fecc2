"""Answers prediction requests from a SavedModel, in this process or over HTTP."""
