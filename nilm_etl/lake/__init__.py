"""The lake: a Parquet row, a V-I image and an aligned wave for each cycle."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
