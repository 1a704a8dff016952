"""Hashes of what the examples are, whatever they are called and wherever they lie."""

import hashlib

import numpy as np

from headtohead.data.examples import Examples, blocks


def fingerprint(examples: Examples) -> str:
    state = hashlib.sha256(examples.labels.astype("<i8").tobytes())
    inputs = examples.inputs
    for block in blocks(inputs if isinstance(inputs, np.ndarray) else inputs.digests):
        state.update(np.ascontiguousarray(block).data)
    if examples.groups is not None:
        # Which examples share a group is what counts, since a group's name may hold a path.
        _, first, group_of = np.unique(examples.groups, return_index=True, return_inverse=True)
        state.update(first[group_of].astype("<i8").tobytes())
    if examples.support is not None:
        state.update(examples.support.tobytes())
    return state.hexdigest()


def content_keys(examples: Examples) -> np.ndarray:
    """uint64 [N], equal where two examples have identical content."""
    inputs = examples.inputs
    if not isinstance(inputs, np.ndarray):
        return np.ascontiguousarray(inputs.digests).view(np.uint64)[:, 0]
    weights = np.random.RandomState(0).randint(2**64, size=inputs.shape[1], dtype=np.uint64) | 1
    # Adding zero turns -0.0 into 0.0. The products wrap around, which makes this a hash.
    bits = ((block + np.float32(0)).view(np.uint32).astype(np.uint64) for block in blocks(inputs))
    return np.concatenate([block @ weights for block in bits])
