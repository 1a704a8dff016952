# CIFAR-100 with a long tail: 10,847 images, from 500 down to 5 a class.
name: cifar100_lt
source: cifar100
encoder: resnet32
augment: crop_flip
imbalance_ratio: 100
val_per_class: 20
# Training keeps the published counts. The largest class has no unused images, so validation lacks it.
val_takes_training: false
