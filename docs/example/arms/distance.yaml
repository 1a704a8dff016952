# @package arms.distance
defaults:
  - /head: distance
  - _self_

search:
  sharpness: {key: head.sharpness, low: 0.05, high: 2}
