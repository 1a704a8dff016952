# @package _global_
# Balanced classes, trained end to end: two convolutions on Fashion-MNIST, on a CPU's budget.
#
# Command:  headtohead compare experiment=fashion_mnist
# Cost:     About 17 minutes on two cores
# Expected: About 91% for every arm, and `equivalent`
defaults:
  - override /dataset: fashion_mnist
  - override /encoder: convnet
  - _self_

encoder:
  channels: [16, 32]
augment: none
trials: 5
epochs: 3
