# @package arms.linear_masked
# For task=incremental.
defaults:
  - /head: linear
  - /loss: masked
  - _self_
