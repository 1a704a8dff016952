# @package arms.linear_balanced
defaults:
  - /head: linear
  - _self_

sampling: class_balanced
