# @package arms.cosine_learned
defaults:
  - /head: cosine
  - /scale: learned
  - _self_

search:
  scale: auto
