# @package _global_
# Unseen classes: train on Omniglot's minimal set, then retrieve and match characters never seen.
#
# Command:  headtohead compare experiment=omniglot data=OMNIGLOT
# Cost:     14 minutes on one core
# Expected: About 25% error on the one-shot runs, against a published baseline of 38.8%; no winner
defaults:
  - override /dataset: omniglot
  - override /encoder: convnet
  - override /arms: [linear, cosine_fixed]
  - _self_

dataset:
  held_out_count: 26
encoder:
  channels: [32, 32, 64]
  hidden: []
  dim: 128
trials: 8
epochs: 30
batch_size: 64
