# @package arms.cosine_adjusted
defaults:
  - /head: cosine
  - /scale: fixed
  - _self_

adjust: logit_adjust
search:
  scale: auto
