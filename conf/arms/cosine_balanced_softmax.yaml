# @package arms.cosine_balanced_softmax
# For long tails.
defaults:
  - /head: cosine
  - /scale: fixed
  - /loss: balanced_softmax
  - _self_

search:
  scale: auto
