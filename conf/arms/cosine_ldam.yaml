# @package arms.cosine_ldam
# For long tails.
defaults:
  - /head: cosine
  - /scale: fixed
  - /loss: ldam
  - _self_

search:
  scale: auto
  margin: auto
