# CIFAR-10 (Krizhevsky 2009). Downloaded, unless data=PATH says where it lies.
name: cifar10
source: cifar10
encoder: resnet32
augment: crop_flip
