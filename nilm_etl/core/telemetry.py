"""Telemetry stays off unless the user has asked for it."""

import os

_DEFAULTS = {
    "BENTOML_DO_NOT_TRACK": "true",  # BentoML ignores "1"
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}


def disable_telemetry() -> None:
    """Call before importing BentoML or Prefect, which read these settings on import."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
