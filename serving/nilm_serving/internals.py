"""Every use of a library's private names. Each has no public equal, an upper bound, and a test."""

from collections.abc import Mapping
from typing import Any

import bentoml
from bentoml._internal import configuration
from bentoml._internal.bento.build_config import BentoBuildConfig, BentoEnvSchema
from bentoml._internal.server.http.traffic import TimeoutMiddleware
from bentoml._internal.utils.analytics.usage_stats import do_not_track
from starlette.applications import Starlette


def remove_timeout(app: Starlette) -> None:
    """BentoML's timeout holds each finished request for a minute, and no setting turns it off."""
    app.user_middleware = [each for each in app.user_middleware if each.cls is not TimeoutMiddleware]


def reread_telemetry_setting() -> None:
    """`bentoml serve` reads it before this package can turn telemetry off."""
    do_not_track.cache_clear()


def build_unsaved(version: str, environment: Mapping[str, str], **options: Any) -> bentoml.Bento:
    """`bentoml.build` saves at once, so an earlier Bento would have to go before its replacement exists."""
    # BentoML would install uv into the user's environment to lock requirements that are pinned already.
    configuration.get_uv_command = list
    envs = [BentoEnvSchema(name, value) for name, value in environment.items()]
    return bentoml.Bento.create(BentoBuildConfig(envs=envs, **options), version=version)
