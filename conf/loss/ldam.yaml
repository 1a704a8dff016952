# In training, the true class loses a margin in proportion to n^(-1/4) (Cao et al. 2019).
kind: ldam
margin: 0.5
