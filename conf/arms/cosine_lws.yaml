# @package arms.cosine_lws
# Then one factor a class, with class-balanced sampling (Kang et al. 2020).
defaults:
  - /head: cosine
  - /scale: fixed
  - _self_

second:
  sampling: class_balanced
  head:
    factors_only: true
search:
  scale: auto
