# In training, classes with no example in the step's data are left out of the softmax.
kind: masked
