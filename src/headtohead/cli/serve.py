"""`headtohead export` and `headtohead predict`."""

import shlex
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headtohead.errors import InputError
from headtohead.progress import say, track
from headtohead.prose import counted, quoted
from headtohead.report.escaping import visible
from headtohead.serving.inputs import as_source
from headtohead.serving.model import apply_policy, classify, open_model
from headtohead.serving.predictions import Predictions, write_csv
from headtohead.store import files
from headtohead.training.devices import choose_device

_LISTS = ("feature_columns", "ignore_columns")


def export(arguments: Namespace) -> int:
    from headtohead.serving.export import export_model

    out = arguments.out
    card = export_model(arguments.folder, out, arguments.arm, arguments.onnx, arguments.config_dir)
    origin, score = card.origin, card.origin["validation_score"]
    shown = "undefined" if score is None else f"{score:.4f}"
    lines = [
        f"Exported {origin['arm']} to {out}. {origin['reason']}",
        f"Seed {origin['seed']} is its best on validation ({origin['metric']} {shown}). "
        f"The temperature is {card.temperature:.3g}.",
        f"Reloaded, its logits match the original's to {max(card.checks.values()):.1g} of their "
        f"size{', in onnxruntime too' * arguments.onnx}.",
        f"Next: headtohead predict {shlex.quote(str(out))} INPUT --out predictions.csv",
    ]
    print("\n".join(map(visible, lines)))
    _warn(card.cautions())
    return 0


def predict(arguments: Namespace) -> int:
    _check_output("--out", arguments.out, ".csv", arguments.input)
    if arguments.embeddings:
        _check_output("--embeddings", arguments.embeddings, ".npz", arguments.input)
    keys, device = _reading_keys(arguments.keys), choose_device(arguments.device)
    card, module, cautions = open_model(arguments.model, arguments.config_dir)
    source = as_source(arguments.input, card, keys)
    for note in source.notes:
        say(note)
    _warn([*cautions, *source.warnings])
    with track("Predicting", len(source.ids)) as advance:
        found = classify(card, module.to(device), source, bool(arguments.embeddings), advance)
    predictions, cautions = apply_policy(found, arguments.invalid)
    write_csv(arguments.out, predictions)
    if predictions.embeddings is not None:
        arrays = {"features": predictions.embeddings, "ids": predictions.ids}
        labels = {} if predictions.labels is None else {"labels": predictions.labels}
        files.write_arrays(arguments.embeddings, arrays | labels)
    _warn(cautions)
    print(visible(f"Wrote {counted(len(predictions), 'row')} to {arguments.out}."))
    _print_accuracy(found, card.classes)
    return 0


def _check_output(flag: str, path: Path, suffix: str, source: Path) -> None:
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"{flag} must name a {suffix} file, not {path}.")
    if any(parent.is_file() for parent in path.parents):
        raise InputError(f"{flag} {path} lies inside a file. Choose another place.")
    if path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"{flag} {path} would overwrite the input. Choose another name.")


def _reading_keys(words: Sequence[str]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not (equals and key.startswith("dataset.")):
            raise InputError(
                f"predict takes one INPUT, then keys such as dataset.decimal=comma, and was also "
                f"given {word!r}. For several images, give their folder."
            )
        key = key.removeprefix("dataset.")
        if key in _LISTS:
            keys[key] = [name.strip(" '\"") for name in value.strip("[]").split(",") if name]
        else:
            whole = key == "class_depth" and value.isdecimal()
            keys[key] = int(value) if whole else value.strip("'\"")
    return keys


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}")


def _print_accuracy(predictions: Predictions, classes: Sequence[str]) -> None:
    """An input with no prediction counts as wrong, also where it is skipped."""
    if (labels := predictions.labels) is None:
        return
    known = np.isin(labels, classes)
    if known.any():
        right = int((predictions.prediction[known] == labels[known]).sum())
        print(f"Right: {right:,} of {known.sum():,} labelled inputs ({right / known.sum():.1%}).")
    if others := sorted(set(labels[~known].tolist()) - {""}):
        print(visible(f"Not counted, being no classes of this model: {quoted(others, 5)}."))
