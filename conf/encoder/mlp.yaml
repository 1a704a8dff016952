kind: mlp
hidden: [128]
dim: 64
dropout: 0.0
