# s · cos(w, h)
normalise_features: true
normalise_weights: true
bias: false
