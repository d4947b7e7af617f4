"""The BentoML service, its packaging and its page."""

from nilm_etl.lazy import lazy_exports
from nilm_etl.quiet import disable_telemetry

disable_telemetry()

__getattr__, __all__ = lazy_exports(
    __name__,
    {"Bento": "packaging", "package": "packaging", "serve": "server"},
)
