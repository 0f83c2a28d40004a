"""Chooses the data files that are worth writing anew."""

from writers.iceberg.format import parquet
from writers.iceberg.format.manifests import row_count
from writers.iceberg.table.data_file import DataFile
from writers.iceberg.table.table import Table

FILES_MIN = 8
_SMALL_SHARE_OF_A_FULL_FILE = 1 / 4
_DELETED_SHARE_MAX = 1 / 3
# A file is merged only into one at least four times as large, so a row is written a handful of times in all.
_SHARE_OF_A_MERGE_MAX = 1 / 4


def as_it_goes(table: Table) -> list[DataFile]:
    """Files with many deleted rows, and small files once there are enough of about one size."""
    worn, small = set(), []
    for file in table.data_files:
        deleted = row_count(table.delete_files.get(file.entry.location, ()))
        if deleted > _DELETED_SHARE_MAX * file.row_count and not _is_tiny(file):
            worn.add(file)
        elif _fullness(file) < _SMALL_SHARE_OF_A_FULL_FILE:
            small.append(file)
    small.sort(key=_fullness)
    total = sum(map(_fullness, small))
    while small and _fullness(small[-1]) > _SHARE_OF_A_MERGE_MAX * total:
        total -= _fullness(small.pop())
    chosen = worn.union(small if len(small) >= FILES_MIN else ())
    return [file for file in table.data_files if file in chosen]


def in_full(table: Table) -> list[DataFile]:
    """Every file that has deleted rows or is not full, unless that would only copy one."""
    worn = [file for file in table.data_files if file.entry.location in table.delete_files]
    chosen = [file for file in table.data_files if _fullness(file) < 1 or file.entry.location in table.delete_files]
    return chosen if worn or len(chosen) > 1 else []


def _fullness(file: DataFile) -> float:
    return max(file.row_count / parquet.FILE_ROWS_MAX, file.entry.file.file_size_in_bytes / parquet.FILE_BYTES_MAX)


def _is_tiny(file: DataFile) -> bool:
    """Its deleted rows cost readers next to nothing, and it will soon be merged anyway."""
    return _fullness(file) < 1 / 1000
