from .rows import SCHEMA as SCHEMA
from .rows import Measurement as Measurement
from .rows import decode as decode
from .steps import TRANSIENT_CYCLES as TRANSIENT_CYCLES
from .steps import side_waves as side_waves
