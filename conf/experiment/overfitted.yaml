# @package _global_
# Temperature scaling on an overfitted network (Guo et al. 2017): an MLP that learns 2,000
# Fashion-MNIST images by heart, with no weight decay.
#
# Command:  headtohead train experiment=overfitted out=outputs/findings/overfitted
#           headtohead report outputs/findings/overfitted
# Cost:     Half a minute on one core
# Expected: In tables/calibration, ECE falls from about 13% to about 1%. Accuracy is 82%
defaults:
  - override /dataset: fashion_mnist
  - override /encoder: mlp
  - _self_

dataset:
  per_class: 200
augment: none
trials: 0
epochs: 100
optim:
  lr: 0.03
  weight_decay: 0.0
