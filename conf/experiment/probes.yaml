# @package _global_
# Episodes of unseen Omniglot characters: each head on the encoder that each head trained.
#
# Command:  headtohead compare experiment=probes data=OMNIGLOT
# Cost:     Eight minutes on one core
# Expected: 94% to 95% for every pair of heads, and no winner
defaults:
  - override /dataset: omniglot
  - override /encoder: convnet
  - override /arms: [linear, cosine_fixed]
  - override /task: few_shot
  - _self_
encoder:
  channels: [32, 32, 64]
  hidden: []
  dim: 128
probes: [linear, cosine, nearest_mean]
trials: 8
repeats: 5
tuning: halving
epochs: 20
batch_size: 64
