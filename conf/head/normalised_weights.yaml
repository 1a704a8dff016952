# s · w·h / ‖w‖
normalise_features: false
normalise_weights: true
bias: false
