"""Small inputs full of ties and absent classes."""

import numpy as np
from hypothesis import strategies as st

from headtohead.analysis.answers import Answers


@st.composite
def answers(draw, ties=True, min_size=1):
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    size, classes = draw(st.integers(min_size, 60)), draw(st.integers(2, 9))
    labels = random.integers(draw(st.integers(1, classes)), size=size)
    logits = draw(st.sampled_from([0.5, 2, 6])) * random.normal(size=(size, classes))
    logits += 1.5 * np.eye(classes)[labels]
    return Answers(logits.round() if ties and draw(st.booleans()) else logits, labels)


@st.composite
def embeddings(draw):
    """Features and labels; the first class has three examples or more, others may have one."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    size, classes = draw(st.integers(1, 30)), draw(st.integers(2, 6))
    labels = random.permutation([0, 0, 0, 1, *random.integers(classes, size=size)])
    features = random.normal(size=(classes, 4))[labels] + random.normal(size=(len(labels), 4))
    return features * random.lognormal(size=(len(labels), 1)), labels


def left_out(measure, size):
    """Influences by brute force: `measure(rows)` with each row removed in turn."""
    values = np.array([measure(np.delete(np.arange(size), row)) for row in range(size)])
    return (values.mean() - values) * (size - 1) / size
