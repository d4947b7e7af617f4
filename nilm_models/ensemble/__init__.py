"""The ensemble method on any table of features: elimination, diversity, calibration and fusion."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
