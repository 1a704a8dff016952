# s · cos(w, h) + b: no longer purely angular
normalise_features: true
normalise_weights: true
bias: true
