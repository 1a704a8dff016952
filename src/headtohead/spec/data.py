"""Which examples a study uses: the keys under `dataset.`."""

from dataclasses import dataclass, field
from typing import Literal

Augment = Literal["none", "crop", "crop_flip", "resized_crop"]


@dataclass(frozen=True)
class DataSpec:
    name: str = "own"
    source: str = "auto"
    path: str | None = None  # set by the top-level key `data`
    seed: int = 0
    # What suits this set where `encoder=` and `augment=` are left out.
    encoder: str | None = None
    augment: Augment | None = None
    image_size: int | None = None
    val_per_class: int | None = None
    imbalance_ratio: float = 1.0
    per_class: int | None = None
    group_pattern: str | None = None
    skip_unreadable: bool = False
    shifted: dict[str, str] = field(default_factory=dict)
    unseen: dict[str, str] = field(default_factory=dict)
    episodes: dict[str, str] = field(default_factory=dict)
    corruptions: bool = False
