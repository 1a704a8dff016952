# Any timm model. weights: a local safetensors file, in place of the download.
kind: timm
name: resnet18.a1_in1k
weights: null
frozen: true
image_size: null
centre: false
