# w·h
normalise_features: false
normalise_weights: false
bias: false
