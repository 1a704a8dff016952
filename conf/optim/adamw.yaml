# optim.momentum is its first beta.
name: adamw
