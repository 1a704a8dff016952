# @package arms.linear_crt
# Then a new head, with class-balanced sampling (Kang et al. 2020).
defaults:
  - /head: linear
  - _self_

second:
  sampling: class_balanced
