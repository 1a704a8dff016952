# 1,797 handwritten digits as vectors of 64 pixels (Alpaydin and Kaynak, UCI), from scikit-learn.
name: digits
source: digits
encoder: mlp
augment: none
