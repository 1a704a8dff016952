# s · w·h / ‖h‖
normalise_features: true
normalise_weights: false
bias: false
