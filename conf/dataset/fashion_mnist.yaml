# Fashion-MNIST (Xiao, Rasul and Vollgraf 2017). Downloaded, unless data=PATH says where it lies.
name: fashion_mnist
source: fashion_mnist
encoder: convnet
augment: none
