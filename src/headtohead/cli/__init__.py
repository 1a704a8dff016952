"""Arguments and Hydra in, typed specs out."""
