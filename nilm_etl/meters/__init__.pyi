from .loads import Loads as Loads
from .loads import choose_loads as choose_loads
from .meters import read_meters as read_meters
from .options import MeterOptions as MeterOptions
from .readings import Readings as Readings
