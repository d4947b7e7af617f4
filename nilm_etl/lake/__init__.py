"""The lake: a Parquet row, a V-I image and an aligned wave for each cycle."""

from nilm_etl.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "COLUMNS": "columns",
        "FORMAT_VERSION": "ledger",
        "IngestSummary": "ingestion",
        "ingest": "ingestion",
        "Lake": "reading",
        "open_lake": "reading",
        "Stretches": "stretches",
        "Verification": "verification",
        "verify": "verification",
    },
)
