"""The recurrent network: its shape, weights, layers, training step and files."""
