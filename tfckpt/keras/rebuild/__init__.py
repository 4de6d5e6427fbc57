"""Make a Keras 3 model from the config that Keras 2 stored. Only `load_model` needs this."""
