# @package _global_
# A worker process for each core; where a GPU trains, for each GPU.
#
# Command:  headtohead compare launcher=joblib hydra.launcher.n_jobs=4
defaults:
  - override /hydra/launcher: joblib
