# @package _global_
defaults:
  - long_tail
  - override /arms: [cosine_untuned, linear]
