from .decision import Identification as Identification
from .folder import load_model as load_model
from .folder import save_model as save_model
from .runtime import Model as Model
