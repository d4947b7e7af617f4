"""Recordings as teams keep them: listed without decoding, then read as volts and amps."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
