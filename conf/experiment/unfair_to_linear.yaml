# @package _global_
# long_tail, where only the cosine head is tuned.
#
# Command:  headtohead compare experiment=unfair_to_linear data=CIFAR100
# Cost:     Two minutes on one core, once long_tail has encoded the images
# Expected: Cosine leads by about 2 points, and there is no verdict
defaults:
  - long_tail
  - override /arms: [linear_untuned, cosine_fixed]
