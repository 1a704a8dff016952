# @package _global_
# long_tail, with logit adjustment for both heads.
defaults:
  - long_tail
  - override /arms: [linear_adjusted, cosine_adjusted]
