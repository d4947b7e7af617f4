"""A fleet of sites at a glance: their status, and pages of their energy and its cost."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
