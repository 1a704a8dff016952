# @package arms.cosine_imprinted
# A new class's weights start at its mean feature (Qi et al. 2018).
defaults:
  - /head: cosine
  - /scale: fixed
  - _self_

head:
  start: mean
search:
  scale: auto
