# @package arms.cosface
defaults:
  - /head: cosine
  - /scale: fixed
  - /loss: cosface
  - _self_

search:
  scale: auto
  margin: auto
