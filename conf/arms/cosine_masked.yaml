# @package arms.cosine_masked
# For task=incremental.
defaults:
  - /head: cosine
  - /scale: fixed
  - /loss: masked
  - _self_

search:
  scale: auto
