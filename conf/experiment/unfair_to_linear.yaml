# @package _global_
defaults:
  - long_tail
  - override /arms: [linear_untuned, cosine_fixed]
