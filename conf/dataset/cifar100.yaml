# CIFAR-100 (Krizhevsky 2009). Downloaded, unless data=PATH says where it lies.
name: cifar100
source: cifar100
encoder: resnet32
augment: crop_flip
