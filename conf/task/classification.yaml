# One set of classes, all there from the start.
kind: classification
