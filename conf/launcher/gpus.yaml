# @package _global_
# A worker process for each GPU of this machine. With more, they are spread evenly over the GPUs.
#
# Command:  CUDA_VISIBLE_DEVICES=0,1 headtohead compare launcher=gpus
defaults:
  - override /hydra/launcher: joblib

device: cuda
