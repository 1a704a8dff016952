# @package arms.cosine_scheduled
defaults:
  - /head: cosine
  - /scale: scheduled
  - _self_

search:
  scale: auto
