# @package arms.linear
defaults:
  - /head: linear
