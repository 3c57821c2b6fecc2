"""The bridge to TensorFlow."""
