# @package arms.normalised_features
defaults:
  - /head: normalised_features
  - /scale: fixed
  - _self_

search:
  scale: auto
