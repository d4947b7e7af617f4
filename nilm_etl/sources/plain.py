"""The recordings that one file holds."""

import posixpath
from collections.abc import Iterator

from nilm_etl.sources.files import File, UnusableFile
from nilm_etl.sources.options import SourceOptions
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.tree import Tree


def file_recordings(file: File, tree: Tree, options: SourceOptions) -> Iterator[Recording]:
    """One for most files, and one for each row of a capture table."""
    if isinstance(file, UnusableFile):
        yield Recording(file.path, file, options, problem=file.problem)
    elif file.suffix in (".parquet", ".pq"):
        from nilm_etl.sources.captures import parquet_recordings

        yield from parquet_recordings(file, options)
    elif file.suffix == ".cfg":
        stem = posixpath.splitext(file.path)[0]
        yield Recording(file.path, file, options, tree.get(f"{stem}.dat") or tree.get(f"{stem}.DAT"))
    else:
        yield Recording(file.path, file, options)
