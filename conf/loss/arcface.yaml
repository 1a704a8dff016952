# In training, the true class's logit is s·cos(θ + margin), in radians.
kind: arcface
margin: 0.5
