"""TensorFlow: `feed` is fed by the engine, and `graph_dataset` is stock ops."""
