# @package arms.adacos_fixed
defaults:
  - /head: cosine
  - /scale: adacos_fixed
