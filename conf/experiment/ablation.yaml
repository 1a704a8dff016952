# @package _global_
# From linear to cosine, one change at a time: drop the bias; normalise the features, or the
# weights; normalise both; learn the scale.
#
# Command:  headtohead compare experiment=ablation
# Cost:     A minute and a half on one core
# Expected: On digits, 97% to 98% for every arm, and no winner
defaults:
  - override /arms:
      - linear
      - linear_no_bias
      - normalised_features
      - normalised_weights
      - cosine_fixed
      - cosine_learned
