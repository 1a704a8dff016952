# @package arms.normalised_weights
defaults:
  - /head: normalised_weights
  - /scale: fixed
  - _self_

search:
  scale: auto
