# @package arms.cosine_fixed
defaults:
  - /head: cosine
  - /scale: fixed
  - _self_

search:
  scale: auto
