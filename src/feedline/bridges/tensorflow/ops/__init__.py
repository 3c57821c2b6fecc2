"""Each step as stock TensorFlow ops, for one record."""
