# @package _global_
# Each episode fits an arm's head on a few examples of classes that training never saw.
defaults:
  - override /arms: [linear, cosine_fixed, nearest_mean]
task:
  kind: few_shot
  ways: 5 # classes in an episode
  shots: [1, 5] # examples a class. Settings are chosen, and the verdict given, on the mean over these
  queries: 15 # tested examples a class, at most
  episodes: 600 # tested for each number of shots; a third as many validate
dataset:
  split_classes: true
