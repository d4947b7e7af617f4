"""What each site's residents have said of their appliances, and how that changes the site's names."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
