"""The walk over a source's recordings in blocks, which ingest, scoring and disaggregation share."""
