"""What is measured of a building's mains while its samples are at hand, and is kept when they are gone."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
