# The known set's usual encoder; else identity for vectors, convnet for images and text for text.
kind: auto
