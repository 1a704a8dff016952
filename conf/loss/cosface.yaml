# In training, the true class's logit is s(cos θ − margin).
kind: cosface
margin: 0.35
