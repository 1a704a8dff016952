# Vectors reach the head exactly as given. Setting dim adds a trained linear layer.
kind: identity
dim: null
centre: false
