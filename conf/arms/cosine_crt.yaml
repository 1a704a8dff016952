# @package arms.cosine_crt
# Then a new head, with class-balanced sampling (Kang et al. 2020).
defaults:
  - /head: cosine
  - /scale: fixed
  - _self_

second:
  sampling: class_balanced
search:
  scale: auto
