# The known set's usual encoder; else identity for vectors and convnet for images.
kind: auto
