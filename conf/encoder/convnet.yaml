# A 3x3 convolution, batch norm and pooling for each entry of channels, then an MLP.
kind: convnet
channels: [32, 64]
hidden: [128]
dim: 64
dropout: 0.0
