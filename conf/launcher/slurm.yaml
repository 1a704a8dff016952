# @package _global_
# A SLURM array with one task for each job. device=cuda gives each a GPU.
#
# Command:  headtohead compare launcher=slurm device=cuda hydra.launcher.partition=NAME
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    timeout_min: 240
    max_num_timeout: 20 # requeues; each goes on from the last checkpoint
    cpus_per_task: 4
    mem_gb: 16
