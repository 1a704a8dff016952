# @package _global_
# Five-way episodes of Banking77's intents, on frozen sentence vectors. Needs the text extra.
#
# Command:  headtohead compare experiment=few_shot data=BANKING77
# Cost:     A minute and a half on one core, once the texts are encoded
# Expected: About 91% for every arm, and `equivalent`
defaults:
  - override /task: few_shot
  - _self_
dataset:
  name: banking77
