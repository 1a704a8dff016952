# @package _global_
# The long-tailed CIFAR-100 baseline of Cao et al. (2019): ResNet-32 with a linear head, untuned.
#
# Command:  headtohead train experiment=cifar100_lt_published data=CIFAR100 out=outputs/published
#           headtohead report outputs/published
# Cost:     90 minutes on two cores with bfloat16; about three hours with AVX2 alone. It resumes
# Expected: About 38.6%. Published: 38.3%; others' reruns give 37.7% to 41.0%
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
