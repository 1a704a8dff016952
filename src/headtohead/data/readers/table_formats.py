"""The one reader of CSV, TSV, JSON Lines and Parquet."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headtohead.data.limits import check_columns, check_memory
from headtohead.data.pool import SPLIT_NAMES
from headtohead.data.problems import Problems, existing, unreadable
from headtohead.data.readers import encodings
from headtohead.data.readers.csv_rows import Sheet, read_delimited, read_json
from headtohead.data.readers.roles import plain_name
from headtohead.data.readers.table import InputTable
from headtohead.errors import InputError
from headtohead.prose import quoted
from headtohead.spec.data import DataSpec

_HEADER_MARKS = ("label", "labels", "path", "split")


def read_table(
    path: str | os.PathLike[str],
    spec: DataSpec | None = None,
    *,
    expected: Collection[str] = (),
    limit: int | None = None,
    problems: Problems | None = None,
) -> InputTable:
    """The table at `path`, or at least its first `limit` rows.

    `spec` may fix the separator, decimal mark and encoding. `expected` names columns by which to
    tell the header from a title. Ragged rows are refused, or added to `problems` if that is given.
    """
    file, found = existing(path), problems or Problems(path)
    try:
        if _is_parquet(file):
            table = _read_parquet(file)
        else:
            marks = {plain_name(name) for name in (*_HEADER_MARKS, *expected)}
            table = _read_text(file, spec or DataSpec(), marks, limit, found)
    except UnicodeError as error:
        raise InputError(f"Cannot decode {path} ({error}). {encodings.FIX}") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise unreadable(path, error) from None
    if problems is None or not len(table):
        found.refuse()
    if not len(table):
        raise InputError(f"{path} has no rows of data. Export the table again.")
    return table


def _is_parquet(path: Path) -> bool:
    if path.suffix.lower() in (".parquet", ".pq"):
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _read_parquet(path: Path) -> InputTable:
    parts = sorted(path.glob("[!._]*.parquet")) if path.is_dir() else [path]
    schemas = [pq.read_schema(part) for part in parts]
    if not schemas or any(schema != schemas[0] for schema in schemas):
        raise InputError(f"{path} holds no Parquet parts of one schema. Save it as a single file.")
    check_columns(len(schemas[0]), path)
    stored = dict(zip(_unique_names(schemas[0].names, path), schemas[0], strict=True))
    types = {name: _plain(pa.nulls(0, column.type)).type for name, column in stored.items()}

    step = _rows_at_once(pq.read_metadata(parts[0]))

    def read(names: Sequence[str]) -> Iterator[list[pa.Array]]:
        columns = [stored[name].name for name in names]
        try:
            for part in parts:
                # Unbuffered, the reader would first take in a whole row group.
                with pq.ParquetFile(part, pre_buffer=False, buffer_size=2**16) as file:
                    for batch in file.iter_batches(step, columns=columns, use_threads=False):
                        yield [_plain(batch.column(column)) for column in columns]
        except (OSError, pa.ArrowException) as error:
            raise unreadable(path, error) from None

    counts = [pq.read_metadata(part).num_rows for part in parts]
    count = sum(counts)
    check_memory(8 * count, path)
    indexes = (schemas[0].pandas_metadata or {}).get("index_columns", [])
    return InputTable(
        path,
        types,
        np.arange(1, count + 1),
        read,
        lists=frozenset(name for name, kind in types.items() if hasattr(kind, "value_field")),
        indexes=frozenset(name for name in indexes if isinstance(name, str)),
        part_splits=_part_splits(parts, counts),
    )


def _part_splits(parts: Sequence[Path], counts: Sequence[int]) -> np.ndarray | None:
    """Each row's split, where parts are named like `train-00000-of-00002.parquet`."""
    words = [set(re.split("[^a-z]+", part.stem.lower())) & SPLIT_NAMES.keys() for part in parts]
    if all(found == words[0] for found in words):
        return None
    if unclear := [part.name for part, found in zip(parts, words, strict=True) if len(found) != 1]:
        raise InputError(
            f"Some parts of {parts[0].parent} are named for a split, but not {quoted(unclear, 5)}. "
            "Put train, val or test in every part's name, or in none."
        )
    return np.repeat([found.pop() for found in words], counts)


def _rows_at_once(metadata: pq.FileMetaData) -> int:
    """About a million values of the longest lists, so that overlong ones are caught early."""
    if not metadata.num_rows:
        return 1
    group = next(g for g in map(metadata.row_group, range(metadata.num_row_groups)) if g.num_rows)
    longest = max(group.column(place).num_values for place in range(group.num_columns))
    return max(1, min(2**13, 2**20 * group.num_rows // max(longest, 1)))


def _plain(cells: pa.Array) -> pa.Array:
    if isinstance(cells, pa.DictionaryArray):
        return cells.dictionary_decode()
    return cells.storage if isinstance(cells, pa.ExtensionArray) else cells


def _read_text(
    path: Path, spec: DataSpec, marks: set[str], limit: int | None, problems: Problems
) -> InputTable:
    check_memory(2 * path.stat().st_size, path)
    warnings: list[str] = []
    encoding = encodings.find_encoding(path, spec.encoding, warnings)
    with encodings.open_text(path, encoding) as file:
        suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
        is_json = bool(suffixes & {".jsonl", ".ndjson", ".json"}) or file.read(2) == '{"'
        file.seek(0)
        if is_json:
            sheet = read_json(file, problems)
        else:
            sheet = read_delimited(file, spec.separator, marks, problems)
        rows, blocks = _store(sheet, limit, path, trim=not is_json)
    places = {name: place for place, name in enumerate(_unique_names(sheet.names, path))}
    while sheet.names and not sheet.names.pop():  # a separator at the end of each row
        places.popitem()

    def read(names: Sequence[str]) -> Iterator[list[pa.Array]]:
        for block in blocks:
            absent = pa.repeat("", len(block[0]))  # a JSON key that only later rows have
            yield [block[places[n]] if places[n] < len(block) else absent for n in names]

    return InputTable(
        path,
        dict.fromkeys(places, pa.string()),
        np.array(rows, int),
        read,
        "point" if is_json else spec.decimal,
        sheet.separator,
        frozenset(name.strip() for name in sheet.lists),
        empty_rows=sheet.empty_rows,
        notes=sheet.notes,
        warnings=warnings,
    )


def _store(
    sheet: Sheet, limit: int | None, path: Path, trim: bool
) -> tuple[list[int], list[list[pa.Array]]]:
    """The rows' numbers, and their cells as blocks of Arrow columns: a fifth of Python's size."""
    numbers, blocks, rows = [], [], islice(sheet.rows, limit)
    while some := list(islice(rows, max(16, min(2048, 2**21 // (len(sheet.names) or 1))))):
        check_columns(width := len(sheet.names), path)
        padded = (cells + [""] * (width - len(cells)) for _, cells in some)
        flat = pa.array(list(chain.from_iterable(padded)), pa.string())
        flat = pc.utf8_trim_whitespace(flat) if trim else flat
        by_column = flat.take(np.arange(len(flat)).reshape(-1, width).T.ravel())
        blocks.append([by_column.slice(place * len(some), len(some)) for place in range(width)])
        numbers += [number for number, _ in some]
    return numbers, blocks


def _unique_names(names: list[str], path: Path) -> list[str]:
    named = [name.strip() or f"Unnamed: {place}" for place, name in enumerate(names)]
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {quoted(repeated)}. Rename them.")
    return named
