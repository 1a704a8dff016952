# @package _global_
# The long-tailed CIFAR-100 baseline of Cao et al. (2019): ResNet-32 with a linear head, untuned.
#
# Command:  headtohead train experiment=cifar100_lt_published data=CIFAR100 out=outputs/published
#           headtohead report outputs/published
# Cost:     About 95 s an epoch on one AVX2 core, so five hours; three on two cores. It resumes
# Expected: 38.3% as published; reruns give 37.7% to 41.0%. Not yet run to its end
defaults:
  - override /dataset: cifar100_lt
  - override /encoder: resnet32

epochs: 200
batch_size: 128
trials: 0
augment: crop_flip
checkpoint: last
optim:
  lr: 0.1
  weight_decay: 2.0e-4
  momentum: 0.9
  warmup_epochs: 5
  schedule: step
  milestones: [0.8, 0.9] # epochs 160 and 180
  gamma: 0.01
