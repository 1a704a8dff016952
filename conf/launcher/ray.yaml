# @package _global_
# A private Ray on this machine, with a task for each core; where a GPU trains, for each GPU.
#
# Command:  headtohead compare launcher=ray +hydra.launcher.ray.init.num_cpus=4
defaults:
  - override /hydra/launcher: ray
