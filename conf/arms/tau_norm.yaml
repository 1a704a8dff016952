# @package arms.tau_norm
defaults:
  - /head: linear
  - _self_

adjust: tau_norm
