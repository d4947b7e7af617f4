"""The feature table's columns, declared once. The schema and the manual's table come from here."""

from typing import NamedTuple

import pyarrow as pa

from nilm_etl.core.times import UTC_TIME
from nilm_etl.signal.columns import FEATURES, Flag


class FeatureColumn(NamedTuple):
    name: str
    type: pa.DataType
    unit: str
    meaning: str


_TEXT, _TRUTH = pa.string(), pa.bool_()

FLAG_COLUMNS = {str(flag.name).lower(): flag for flag in Flag}

COLUMNS = (
    FeatureColumn("recording", _TEXT, "", "The path within the source, or the capture table's own id"),
    FeatureColumn("channel", _TEXT, "", "The phase or circuit"),
    FeatureColumn("label", _TEXT, "", "The appliance type; null when not given"),
    FeatureColumn("site", _TEXT, "", "The house, meter or lab; null when not given"),
    FeatureColumn("kind", _TEXT, "", "`appliance` or `mains`"),
    FeatureColumn("offset_s", pa.float64(), "s", "The cycle's start, from the start of the recording"),
    FeatureColumn("time", UTC_TIME, "UTC", "The cycle's start; null when the source gives no time"),
    *(FeatureColumn(feature.name, pa.float32(), feature.unit, feature.meaning) for feature in FEATURES),
    FeatureColumn("steady", _TRUTH, "", "The cycle lies in a steady stretch"),
    FeatureColumn(
        "stretch_start_s", pa.float64(), "s", "The start of the stretch that the cycle represents; else null"
    ),
    FeatureColumn("clipped", _TRUTH, "", "A signal was cut off at the sensor's limit"),
    FeatureColumn("dropout", _TRUTH, "", "Samples or the voltage were missing; features may be null"),
    FeatureColumn("voltage_dip", _TRUTH, "", "The voltage was under 90% of the supply's"),
    FeatureColumn(
        "reversed_probe", _TRUTH, "", "The current probe was reversed, and its sign has been corrected"
    ),
    FeatureColumn("source", _TEXT, "", "The file, folder, zip or URL that was ingested"),
    FeatureColumn("recording_key", _TEXT, "", "Unique across sources; joins `recordings.parquet`"),
)

SCHEMA = pa.schema([(column.name, column.type) for column in COLUMNS])
TEXT_COLUMNS = [column.name for column in COLUMNS if column.type == _TEXT]
