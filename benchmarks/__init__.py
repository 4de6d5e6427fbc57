"""Time tfckpt beside TensorFlow. docs/performance.md has the method and the results."""
