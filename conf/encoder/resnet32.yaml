# The CIFAR ResNet-32. It gives 64 features; setting dim adds a linear layer.
kind: resnet
depth: 32
dim: null
