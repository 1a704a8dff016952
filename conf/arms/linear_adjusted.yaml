# @package arms.linear_adjusted
defaults:
  - /head: linear
  - _self_

adjust: logit_adjust
