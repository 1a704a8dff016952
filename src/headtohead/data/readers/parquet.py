"""A Parquet file, or a folder of parts, as a table."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headtohead.data.limits import check_columns, check_memory
from headtohead.data.pool import SPLIT_NAMES
from headtohead.data.problems import unreadable
from headtohead.data.readers.table import InputTable, unique_names
from headtohead.errors import InputError
from headtohead.prose import quoted


def read_parquet(path: Path) -> InputTable:
    parts = sorted(path.glob("[!._]*.parquet")) if path.is_dir() else [path]
    schemas = [pq.read_schema(part) for part in parts]
    if not schemas or any(schema != schemas[0] for schema in schemas):
        raise InputError(f"{path} holds no Parquet parts of one schema. Save it as a single file.")
    check_columns(len(schemas[0]), path)
    stored = dict(zip(unique_names(schemas[0].names, path), schemas[0], strict=True))
    types = {name: _decoded(pa.nulls(0, column.type)).type for name, column in stored.items()}

    step = _rows_at_once(pq.read_metadata(parts[0]))

    def read(names: Sequence[str]) -> Iterator[list[pa.Array]]:
        columns = [stored[name].name for name in names]
        try:
            for part in parts:
                # Unbuffered, the reader would first take in a whole row group.
                with pq.ParquetFile(part, pre_buffer=False, buffer_size=2**16) as file:
                    for batch in file.iter_batches(step, columns=columns, use_threads=False):
                        yield [_decoded(batch.column(column)) for column in columns]
        except (OSError, pa.ArrowException) as error:
            raise unreadable(path, error) from None

    counts = [pq.read_metadata(part).num_rows for part in parts]
    check_memory(8 * sum(counts), path)
    indexes = (schemas[0].pandas_metadata or {}).get("index_columns", [])
    return InputTable(
        path,
        types,
        np.arange(1, sum(counts) + 1),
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


def _decoded(cells: pa.Array) -> pa.Array:
    if isinstance(cells, pa.DictionaryArray):
        return cells.dictionary_decode()
    return cells.storage if isinstance(cells, pa.ExtensionArray) else cells
