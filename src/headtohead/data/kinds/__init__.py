"""The kinds of input. To add one, write a class that follows `InputKind`, and list it here."""

from headtohead.data.examples import InputKind, Inputs
from headtohead.data.kinds.images import ImageKind
from headtohead.data.kinds.vectors import VectorKind

VECTORS: InputKind = VectorKind()
IMAGES: InputKind = ImageKind()
KINDS = (VECTORS, IMAGES)


def kind_of(inputs: Inputs) -> InputKind:
    return next(kind for kind in KINDS if kind.holds(inputs))
