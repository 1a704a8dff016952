# @package _global_
# long_tail, with logit adjustment for both heads.
#
# Command:  headtohead compare experiment=long_tail_adjusted data=CIFAR100
# Cost:     A few minutes on one core, once long_tail has encoded the images
# Expected: A balanced accuracy of about 56% for both heads, and `equivalent`
defaults:
  - long_tail
  - override /arms: [linear_adjusted, cosine_adjusted]
