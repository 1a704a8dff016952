# @package _global_
# long_tail, where only the cosine head is tuned.
#
# Command:  headtohead compare experiment=unfair_to_linear data=CIFAR100
# Cost:     90 s on one core, once long_tail has encoded the images
# Expected: Cosine leads by about 1.5 points, and there is no verdict
defaults:
  - long_tail
  - override /arms: [linear_untuned, cosine_fixed]
