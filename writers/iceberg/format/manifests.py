"""Manifests, which list a snapshot's files, and the manifest list, which lists those."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
from pyiceberg.manifest import (
    MANIFEST_ENTRY_SCHEMAS,
    MANIFEST_LIST_FILE_SCHEMAS,
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    PartitionFieldSummary,
)
from pyiceberg.manifest import ManifestEntryStatus as Status
from pyiceberg.typedef import Record

from writers.iceberg.format import avro
from writers.iceberg.format.metadata import Json, Metadata
from writers.iceberg.format.parquet import Encoded
from writers.iceberg.storage.files import Storage

_MANIFEST = avro.Format("manifest_entry", MANIFEST_ENTRY_SCHEMAS[2], {-1: ManifestEntry, 2: DataFile}, {0: Status})
_LIST = avro.Format("manifest_file", MANIFEST_LIST_FILE_SCHEMAS[2], {-1: ManifestFile, 508: PartitionFieldSummary}, {})
*_ENTRY_FIELDS, _FILE_FIELD = MANIFEST_ENTRY_SCHEMAS[2].fields
_encode_entry = avro.record_encoder(_ENTRY_FIELDS)
_encode_file = avro.record_encoder([_FILE_FIELD])
_encode_listing = avro.record_encoder(MANIFEST_LIST_FILE_SCHEMAS[2].fields)


@dataclass(frozen=True, eq=False)
class FileEntry:
    """A data or delete file, with the snapshot that added it."""

    file: DataFile
    snapshot_id: int
    sequence_number: int
    file_sequence_number: int | None

    @classmethod
    def new(cls, content: DataFileContent, location: str, encoded: Encoded, snapshot: Json) -> "FileEntry":
        file = DataFile.from_args(
            content=content,
            file_path=location,
            file_format=FileFormat.PARQUET,
            partition=Record(),
            file_size_in_bytes=len(encoded.content),
            **encoded.statistics,
        )
        return cls(file, snapshot["snapshot-id"], snapshot["sequence-number"], snapshot["sequence-number"])

    @cached_property
    def location(self) -> str:
        return self.file.file_path

    @cached_property
    def is_data(self) -> bool:
        return self.file.content == DataFileContent.DATA

    @cached_property
    def as_existing(self) -> bytes:
        return self.encode(Status.EXISTING, self.snapshot_id)

    def encode(self, status: Status, snapshot_id: int) -> bytes:
        numbers = (None, None) if status == Status.ADDED else (self.sequence_number, self.file_sequence_number)
        return _encode_entry((status, snapshot_id, *numbers)) + self._encoded_file

    @cached_property
    def _encoded_file(self) -> bytes:
        return _encode_file([self.file])


@dataclass(frozen=True, eq=False)
class Manifest:
    """`entries` are the live ones."""

    listing: ManifestFile
    entries: Sequence[FileEntry]

    @property
    def is_data(self) -> bool:
        return self.listing.content == ManifestContent.DATA


def read_list(storage: Storage, snapshot: Json) -> list[ManifestFile]:
    return _LIST.read(storage.read(snapshot["manifest-list"]))


def read_manifest(storage: Storage, listing: ManifestFile) -> Manifest:
    def own_or(number: int | None, inherited: int | None) -> int:
        return (inherited or 0) if number is None else number

    return Manifest(
        listing,
        [
            FileEntry(
                record.data_file,
                own_or(record.snapshot_id, listing.added_snapshot_id),
                own_or(record.sequence_number, listing.sequence_number),
                listing.sequence_number if record.status == Status.ADDED else record.file_sequence_number,
            )
            for record in _MANIFEST.read(storage.read(listing.manifest_path))
            if record.status != Status.DELETED
        ],
    )


def files_of(storage: Storage, snapshots: Iterable[Json]) -> set[str]:
    """Their manifest lists, manifests, and live data and delete files."""
    files: set[str] = set()
    for snapshot in snapshots:
        files.add(snapshot["manifest-list"])
        for listing in read_list(storage, snapshot):
            if listing.manifest_path not in files:
                files.add(listing.manifest_path)
                files.update(entry.location for entry in read_manifest(storage, listing).entries)
    return files


def encode_manifest(
    location: str,
    metadata: Metadata,
    snapshot: Json,
    added: Sequence[FileEntry],
    existing: Sequence[FileEntry],
    removed: Sequence[FileEntry],
) -> tuple[Manifest, bytes]:
    """The entries are all data files, or all delete files."""
    snapshot_id, sequence_number = snapshot["snapshot-id"], snapshot["sequence-number"]
    live, is_data = [*existing, *added], (added or existing or removed)[0].is_data
    content = _MANIFEST.file(
        [
            *(entry.as_existing for entry in existing),
            *(entry.encode(Status.ADDED, snapshot_id) for entry in added),
            *(entry.encode(Status.DELETED, snapshot_id) for entry in removed),
        ],
        {
            "schema": msgspec.json.encode(metadata.schema).decode(),
            "schema-id": str(metadata.schema["schema-id"]),
            "partition-spec": "[]",
            "partition-spec-id": str(metadata.json["default-spec-id"]),
            "format-version": "2",
            "content": "data" if is_data else "deletes",
        },
    )
    listing = ManifestFile.from_args(
        manifest_path=location,
        manifest_length=len(content),
        partition_spec_id=metadata.json["default-spec-id"],
        content=ManifestContent.DATA if is_data else ManifestContent.DELETES,
        sequence_number=sequence_number,
        min_sequence_number=min((entry.sequence_number for entry in live), default=sequence_number),
        added_snapshot_id=snapshot_id,
        added_files_count=len(added),
        existing_files_count=len(existing),
        deleted_files_count=len(removed),
        added_rows_count=row_count(added),
        existing_rows_count=row_count(existing),
        deleted_rows_count=row_count(removed),
        partitions=[],
    )
    return Manifest(listing, live), content


def encode_list(snapshot: Json, manifests: Sequence[Manifest]) -> bytes:
    names = ("snapshot-id", "parent-snapshot-id", "sequence-number")
    properties = {name: str(snapshot.get(name, "null")) for name in names} | {"format-version": "2"}
    return _LIST.file([_encode_listing(manifest.listing) for manifest in manifests], properties)


def row_count(entries: Iterable[FileEntry]) -> int:
    return sum(entry.file.record_count for entry in entries)
