# Every key can be set on the command line. docs/config.md explains them all.
defaults:
  - _self_
  - dataset: digits
  - encoder: auto
  - head: linear
  - scale: fixed
  - loss: cross_entropy
  - optim: sgd
  - arms: [linear, cosine_fixed, cosine_learned]
  - launcher: null
  - experiment: null

data: null
out: null
dry_run: false
figures: true

# Every arm's budget, and what decides.
trials: 16
seeds: 5
seed: 0
epochs: 30
batch_size: 128
metric: accuracy
tolerance: null # the metric's own: 0.01 for rates and for NLL

# `auto` suits the data and the head. A setting that is given a value is not tuned.
search:
  lr: auto
  weight_decay: auto
optim:
  lr: auto
  weight_decay: auto
  momentum: 0.9
  schedule: cosine
  warmup_epochs: 1
  milestones: [0.8, 0.9]
  gamma: 0.1
  backbone_lr_factor: 0.1
  bias_lr_factor: auto
augment: auto
sampling: instance
checkpoint: last
precision: auto

# How runs are executed. None of this is part of a run's identity.
device: auto
deterministic: false
compile: false
cuda_graphs: false
workers: auto
stream: auto
stack_size: auto
save_every: 20
tensorboard: true
