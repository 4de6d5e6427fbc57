"""A drop-in for TensorFlow's checkpoint reader."""
