# @package arms.adacos_dynamic
defaults:
  - /head: cosine
  - /scale: adacos_dynamic
