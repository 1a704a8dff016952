# @package arms.linear_no_bias
defaults:
  - /head: linear_no_bias
