"""One reader for each layer: profiles, the model, the environment, flags and requests."""
