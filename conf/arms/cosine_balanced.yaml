# @package arms.cosine_balanced
defaults:
  - /head: cosine
  - /scale: fixed
  - _self_

sampling: class_balanced
search:
  scale: auto
