"""Homes whose meters give only power: a mains in watts, and any sub-meters."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
