from .card import FORMAT_VERSION as FORMAT_VERSION
from .decision import Identification as Identification
from .folder import load_model as load_model
from .runtime import Model as Model
