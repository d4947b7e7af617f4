from .decision import Identification as Identification
from .folder import load_model as load_model
from .folder import load_readings_model as load_readings_model
from .folder import save_model as save_model
from .readings import ReadingsModel as ReadingsModel
from .runtime import Model as Model
