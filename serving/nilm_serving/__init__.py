"""The BentoML service, its packaging and its page."""

import lazy_loader

from nilm_etl.core.telemetry import disable_telemetry

disable_telemetry()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
