"""The one signal path: samples to cycles, features, aligned waves and V-I images."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
