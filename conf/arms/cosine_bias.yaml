# @package arms.cosine_bias
defaults:
  - /head: cosine_bias
  - /scale: fixed
  - _self_

search:
  scale: auto
