# CIFAR-10 with a long tail: 12,406 images, from 5,000 down to 50 a class.
name: cifar10_lt
source: cifar10
encoder: resnet32
augment: crop_flip
imbalance_ratio: 100
# The largest class has no unused images, so its 100 come out of training: validation without one
# class in ten would mislead. dataset.val_takes_training=false trains on all 12,406.
val_per_class: 100
