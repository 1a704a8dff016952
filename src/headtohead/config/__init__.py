"""Keys and Hydra in, a typed request out."""
