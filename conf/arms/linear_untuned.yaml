# @package arms.linear_untuned
# A habitual recipe, left as it is: for measuring what unequal tuning does.
defaults:
  - /head: linear
  - _self_

optim:
  lr: 0.1
  weight_decay: 5.0e-4
