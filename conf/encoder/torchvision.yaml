# Any torchvision classifier. weights: a local safetensors file, in place of the download.
kind: torchvision
name: resnet18
weights: null
frozen: true
image_size: null
centre: false
