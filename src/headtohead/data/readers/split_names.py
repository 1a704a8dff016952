"""What the names of files, folders and arrays say about splits."""

import re
from collections.abc import Collection, Iterable

from headtohead.data.pool import SPLIT_NAMES, TRAIN

_SPLIT_WORDS = SPLIT_NAMES | {"trainval": TRAIN}
_IMAGE_WORDS = {"images", "imgs", "ims", "jpegimages"}
_FILLER = {*_IMAGE_WORDS, "image", "img", "data", "set", "files", "jpeg", "jpg", "png", "v"}


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_in(name: str) -> int | None:
    """The split that a name such as `X_train` or `test-00001` mentions, if it mentions one."""
    found = {_SPLIT_WORDS[word] for word in words(name) if word in _SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None


def innermost_split(names: Iterable[str]) -> int | None:
    """The split of a path's last part that mentions one."""
    return next((s for s in map(split_in, reversed(list(names))) if s is not None), None)


def names_only_a_split(name: str) -> bool:
    """As `train_images` and `val2017` do, and `test tube` does not."""
    return split_in(name) is not None and set(words(name)) <= {*_SPLIT_WORDS, *_FILLER}


def names_only_images(name: str) -> bool:
    """As `images` and `HAM10000_images_part_1` do, and `cat_images` does not."""
    found = set(words(name))
    return bool(found & _IMAGE_WORDS) and (found <= _FILLER or "part" in found)


def split_folders(siblings: Collection[str]) -> dict[str, int]:
    """Those of `siblings` that may be splits. `cars_train` is one only beside `cars_test`."""
    named = {name: split for name in siblings if (split := split_in(name)) is not None}
    if len(set(named.values())) > 1 and 2 * len(named) >= len(siblings):
        return named
    return {name: split for name, split in named.items() if names_only_a_split(name)}
