# @package arms.linear_balanced_softmax
# For long tails.
defaults:
  - /head: linear
  - /loss: balanced_softmax
  - _self_
