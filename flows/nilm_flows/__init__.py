"""Prefect flows, deployments and the command line."""

from nilm_etl.lazy import lazy_exports
from nilm_etl.quiet import disable_telemetry

disable_telemetry()

__getattr__, __all__ = lazy_exports(
    __name__,
    {"demo": "demonstration", "deploy": "deployment", "run": "pipeline"},
)
