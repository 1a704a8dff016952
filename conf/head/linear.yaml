# w·h + b
normalise_features: false
normalise_weights: false
bias: true
