# @package arms.linear_lws
# Then one factor a class, with class-balanced sampling (Kang et al. 2020).
defaults:
  - /head: linear
  - _self_

second:
  sampling: class_balanced
  head:
    factors_only: true
