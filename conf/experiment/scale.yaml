# @package _global_
# Accuracy, NLL and ECE against a fixed scale from 1 to 64, with the learned scale marked.
# Rate and decay are tuned anew at every scale.
#
# Command:  headtohead compare experiment=scale
# Cost:     Two minutes on one core
# Expected: On digits, 97% to 98% at every scale, and too little confidence at scales under 6
defaults:
  - /head@arms.scale_1.head: cosine
  - /head@arms.scale_2.head: cosine
  - /head@arms.scale_4.head: cosine
  - /head@arms.scale_8.head: cosine
  - /head@arms.scale_16.head: cosine
  - /head@arms.scale_32.head: cosine
  - /head@arms.scale_64.head: cosine
  - override /arms: [linear, cosine_learned]
  - _self_

arms:
  scale_1: {scale: {value: 1}, label: "Cosine, scale 1"}
  scale_2: {scale: {value: 2}, label: "Cosine, scale 2"}
  scale_4: {scale: {value: 4}, label: "Cosine, scale 4"}
  scale_8: {scale: {value: 8}, label: "Cosine, scale 8"}
  scale_16: {scale: {value: 16}, label: "Cosine, scale 16"}
  scale_32: {scale: {value: 32}, label: "Cosine, scale 32"}
  scale_64: {scale: {value: 64}, label: "Cosine, scale 64"}
