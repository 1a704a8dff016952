# The CIFAR ResNet-20. It gives 64 features; setting dim adds a linear layer.
kind: resnet
depth: 20
dim: null
