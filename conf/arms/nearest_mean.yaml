# @package arms.nearest_mean
defaults:
  - /head: linear
  - _self_

adjust: nearest_mean
