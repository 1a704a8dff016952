# @package _global_
# Five-way episodes of CIFAR-FS's classes (Bertinetto et al. 2019), on frozen features. Needs timm.
#
# Command:  headtohead compare experiment=few_shot_cifar100 data=CIFAR100
# Cost:     Four minutes on one core
# Expected: About 74% for every arm, and `equivalent`
defaults:
  - override /dataset: cifar100
  - override /encoder: timm
  - override /task: few_shot
  - _self_
dataset:
  per_class: 20 # of the training classes, which frozen features have no use for
  val_per_class: 5
  val_classes:
    [beaver, otter, flatfish, shark, lamp, television, beetle, butterfly, sea, camel, cattle,
    crab, crocodile, maple_tree, motorcycle, tractor]
  test_classes:
    [whale, poppy, rose, sweet_pepper, telephone, bed, table, wardrobe, leopard, plain,
    chimpanzee, fox, snail, worm, baby, man, woman, bicycle, pickup_truck, rocket]
encoder:
  name: resnet18.a1_in1k
  frozen: true
  image_size: 64
