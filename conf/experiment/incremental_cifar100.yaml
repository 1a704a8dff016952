# @package _global_
# CIFAR-100 arrives in ten steps, with no memory, on frozen features. Needs the timm extra.
#
# Command:  headtohead compare experiment=incremental_cifar100 data=CIFAR100
# Cost:     Six minutes on one core
# Expected: About 17% for linear, 38% for cosine and for masked linear, 41% for class means,
#           and 45% for LDA
defaults:
  - override /dataset: cifar100
  - override /encoder: timm
  - override /arms: [linear, linear_masked, nearest_mean, cosine_fixed, cosine_masked, lda]
  - override /task: incremental
  - _self_
task:
  steps: 10
dataset:
  per_class: 50
  val_per_class: 10
encoder:
  name: resnet18.a1_in1k
  frozen: true
  image_size: 64
epochs: 10
