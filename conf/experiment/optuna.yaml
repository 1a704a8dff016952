# @package _global_
# Optuna searches one head's rate and decay, on the validation score of `metric`.
# Run it for each head into one folder, and `headtohead report` sets the winners side by side.
#
# Command:  headtohead train -m experiment=optuna head=cosine out=outputs/search
# Cost:     24 runs; on digits, about a minute
# Expected: On digits, a best validation accuracy of about 98%
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 24
    n_jobs: 4 # trials asked for at a time
    params:
      optim.lr: tag(log, interval(0.001, 1.0))
      optim.weight_decay: tag(log, interval(0.000001, 0.01))
