"""A table of predictions, one row an example, as the arrays that an .npz file would hold."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path

import numpy as np

from headtohead.data.pool import TEST, TRAIN, VAL, Needs, natural_order, number_splits
from headtohead.data.problems import Problems
from headtohead.data.table import Table
from headtohead.data.tables import read_table
from headtohead.data.text_tables import plain_name
from headtohead.errors import InputError
from headtohead.prose import counted, quoted

_TEXT = {
    "labels": ("label", "labels", "target", "true_label", "y_true"),
    "ids": ("id", "ids", "path"),
    "groups": ("group", "groups"),
    "split": ("split",),
}
# Each names one column of lists, or starts the names of many columns. Longest first.
_MATRICES = {
    "logits": ("logits", "logit"),
    "probabilities": ("probabilities", "probability", "probs", "proba", "prob", "p"),
    "features": ("features", "feature", "feat", "embeddings", "embedding", "emb", "f"),
}


def read_predictions(
    path: Path,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], list[str], list[str]]:
    """The arrays, each set's row numbers, notes and warnings."""
    table = read_table(path, expected=_TEXT["labels"])
    roles = {role: name for role, usual in _TEXT.items() if (name := table.find(*usual))}
    scores = "logits" if _columns(table, "logits") else "probabilities"
    columns = {role: _columns(table, role) for role in (scores, "features")}
    if not columns[scores]:
        raise InputError(
            f"{path} has no logits or probabilities; its columns are {quoted(table.names)}. Give "
            "one column a class, named logit_CLASS or probability_CLASS, or one column of lists "
            "named logits or probabilities."
        )
    by_row = {role: table.text(name) for role, name in roles.items()}
    for role, found in columns.items():
        if found:
            by_row[role] = table.numbers(
                list(found), np.float32 if role == "features" else np.float64
            )
    used = {*roles.values(), *(name for found in columns.values() for name in found)}
    if ignored := [name for name in table.names if name not in used]:
        table.notes.append(f"Ignored the columns {quoted(ignored)}.")
    values, rows = _by_split(table, by_row)
    names = list(columns[scores].values())
    if len(names) > 1 and names != [str(index) for index in range(len(names))]:
        values["classes"] = _classes(columns[scores], set(by_row.get("labels", ())), path)
    return values, rows, table.notes, table.warnings


def _classes(columns: dict[str, str], labels: set[str], path: Path) -> np.ndarray:
    """The classes that the headers name, spelled as the labels spell them: LOGIT_CAT is cat."""
    endings = set(columns.values())
    strays = [name for name, end in columns.items() if not end.isdecimal() and end not in labels]
    if strays and {"0", "1"} <= endings:
        raise InputError(
            f"{path} has numbered columns of scores and also {quoted(strays)}, which matches no "
            "label. If that is no class, rename or remove it; if it is, give it the next number."
        )
    spellings = defaultdict(list)
    for label in labels - endings:
        spellings[_folded(label)].append(label)
    names = []
    for end in columns.values():
        alike = [] if end in labels else spellings[_folded(end)]
        names.append(alike[0] if len(alike) == 1 else end)
    return np.array(names)


def _folded(name: str) -> str:
    return plain_name(unicodedata.normalize("NFC", name))


def _columns(table: Table, role: str) -> dict[str, str]:
    """The columns of one matrix, each with the class or number that ends its name."""
    if (name := table.find(*_MATRICES[role])) and table.is_list(name):
        return {name: ""}
    ending = r"[ _.:-]?(\d+)" if role == "features" else r"(?:[ _.:]|(?=\d+$))(.+)"
    for stem in _MATRICES[role]:
        matches = (re.fullmatch(stem + ending, name, re.IGNORECASE) for name in table.names)
        found = {match[0]: match[1] for match in matches if match}
        if len(found) > 1:
            if all(each.isdecimal() for each in found.values()):  # a sort may have put 10 before 2
                places = {end: place for place, end in enumerate(natural_order(found.values()))}
                return dict(sorted(found.items(), key=lambda item: places[item[1]]))
            return found
    return {}


def _by_split(
    table: Table, by_row: dict[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    if "split" not in by_row:
        return by_row, {"test": table.rows}
    problems = Problems(table.path)
    splits = number_splits(by_row.pop("split"), table.rows, Needs(), problems)
    if TEST not in splits:
        problems.add("No row has the split test. Mark the rows to measure, or drop the column.")
    problems.refuse()
    if TRAIN in splits:
        table.notes.append(f"Ignored {counted(int((splits == TRAIN).sum()), 'training row')}.")
    values = {name: column[splits == TEST] for name, column in by_row.items()}
    if VAL in splits:
        values |= {f"val_{name}": column[splits == VAL] for name, column in by_row.items()}
    return values, {"test": table.rows[splits == TEST], "val": table.rows[splits == VAL]}
