"""TFRecord files: reading and writing them."""
