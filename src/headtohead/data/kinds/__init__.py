"""The kinds of input. To add one, write a class that follows `InputKind`, and list it here."""

from headtohead.data.examples import InputKind, Inputs
from headtohead.data.kinds.images import ImageKind
from headtohead.data.kinds.text import TextKind
from headtohead.data.kinds.vectors import VectorKind

VECTORS: InputKind = VectorKind()
IMAGES: InputKind = ImageKind()
TEXT: InputKind = TextKind()
KINDS = (VECTORS, IMAGES, TEXT)


def kind_of(inputs: Inputs) -> InputKind:
    return next(kind for kind in KINDS if kind.holds(inputs))
