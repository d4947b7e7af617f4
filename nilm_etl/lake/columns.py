"""The feature table's columns, declared once. The schema and the manual's table come from here."""

from typing import NamedTuple

import pyarrow as pa

from nilm_etl.signal.columns import FEATURES, Flag


class Column(NamedTuple):
    name: str
    type: pa.DataType
    unit: str
    meaning: str


_TEXT, _TRUTH = pa.string(), pa.bool_()

FLAG_COLUMNS = {str(flag.name).lower(): flag for flag in Flag}

COLUMNS = (
    Column("recording", _TEXT, "", "The path within the source, or the capture table's own id"),
    Column("channel", _TEXT, "", "The phase or circuit"),
    Column("label", _TEXT, "", "The appliance type; null when not given"),
    Column("site", _TEXT, "", "The house, meter or lab; null when not given"),
    Column("kind", _TEXT, "", "`appliance` or `mains`"),
    Column("offset_s", pa.float64(), "s", "The cycle's start, from the start of the recording"),
    Column("time", pa.timestamp("us", "UTC"), "UTC", "The cycle's start; null when the source gives no time"),
    *(Column(feature.name, pa.float32(), feature.unit, feature.meaning) for feature in FEATURES),
    Column("steady", _TRUTH, "", "The cycle lies in a steady stretch"),
    Column(
        "stretch_start_s", pa.float64(), "s", "The start of the stretch that the cycle represents; else null"
    ),
    Column("clipped", _TRUTH, "", "A signal was cut off at the sensor's limit"),
    Column("dropout", _TRUTH, "", "Samples or the voltage were missing; features may be null"),
    Column("voltage_dip", _TRUTH, "", "The voltage was under 90% of the supply's"),
    Column("reversed_probe", _TRUTH, "", "The current probe was reversed, and its sign has been corrected"),
    Column("source", _TEXT, "", "The file, folder, zip or URL that was ingested"),
    Column("recording_key", _TEXT, "", "Unique across sources; joins `recordings.parquet`"),
)

SCHEMA = pa.schema([(column.name, column.type) for column in COLUMNS])
TEXT_COLUMNS = [column.name for column in COLUMNS if column.type == _TEXT]
