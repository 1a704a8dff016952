# @package _global_
# long_tail, where only the linear head is tuned.
#
# Command:  headtohead compare experiment=unfair_to_cosine data=CIFAR100
# Cost:     Two minutes on one core, once long_tail has encoded the images
# Expected: Linear leads by about 5.5 points, and there is no verdict
defaults:
  - long_tail
  - override /arms: [cosine_untuned, linear]
