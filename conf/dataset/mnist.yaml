# MNIST (LeCun, Cortes and Burges). Downloaded, unless data=PATH says where it lies.
name: mnist
source: mnist
encoder: convnet
augment: none
