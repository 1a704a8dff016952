# @package arms.arcface
defaults:
  - /head: cosine
  - /scale: fixed
  - /loss: arcface
  - _self_

search:
  scale: auto
  margin: auto
