# In training, each logit gains the log of its class's count (Ren et al. 2020).
kind: balanced_softmax
