# @package _global_
# Long-tailed CIFAR-100 trained end to end, on a CPU's budget: ResNet-8 on images of 16 pixels.
#
# Command:  headtohead compare experiment=long_tail_small data=CIFAR100
# Cost:     80 minutes on one core with bfloat16. It resumes
# Expected: About 21% for both plain heads, and 26% with any remedy; no winner between the heads
defaults:
  - override /dataset: cifar100_lt
  - override /encoder: resnet20
  - override /arms:
      - linear
      - linear_adjusted
      - linear_crt
      - linear_lws
      - cosine_fixed
      - cosine_adjusted
      - cosine_crt
      - cosine_lws
  - _self_
dataset:
  image_size: 16
  val_per_class: 20
  val_takes_training: true # or the largest class, which has no image to spare, is not validated
encoder:
  depth: 8
metric: balanced_accuracy
trials: 8
tuning: halving
repeats: 5
epochs: 24
second_epochs: 8
