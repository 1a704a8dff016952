# @package _global_
# Long-tailed CIFAR-100 with ResNet-32: both heads, with every usual remedy. For a GPU.
#
# Command:  headtohead compare experiment=long_tail_resnet32 data=CIFAR100
# Cost:     Not measured: 162 runs' worth of 200 epochs
# Expected: Not run. Published for the linear head: 38.3%, and about 40% with cRT or LWS
defaults:
  - override /dataset: cifar100_lt
  - override /encoder: resnet32
  - override /arms:
      - linear
      - linear_adjusted
      - linear_crt
      - linear_lws
      - linear_balanced_softmax
      - linear_ldam
      - cosine_fixed
      - cosine_adjusted
      - cosine_crt
      - cosine_lws
      - cosine_balanced_softmax
      - cosine_ldam
  - _self_
dataset:
  val_takes_training: true # or the largest class, which has no image to spare, is not validated
metric: balanced_accuracy
tuning: halving
repeats: 3
epochs: 200
second_epochs: 10
optim:
  warmup_epochs: 5
