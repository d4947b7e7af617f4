"""The type of every time that a table stores."""

import pyarrow as pa

UTC_TIME = pa.timestamp("us", "UTC")
