# @package arms.linear_ldam
# For long tails.
defaults:
  - /head: linear
  - /loss: ldam
  - _self_

search:
  margin: auto
