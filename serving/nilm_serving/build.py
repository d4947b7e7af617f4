"""Run by `package` in the staged folder: builds the Bento, saves it, and prints where it is."""

import contextlib
import os
import shutil
import sys

import bentoml
from bentoml._internal import configuration
from bentoml._internal.bento.build_config import BentoBuildConfig, BentoEnvSchema
from bentoml.exceptions import NotFound

# These reach only the Dockerfile. A container must listen on all its addresses, so it needs a key to start.
_CONTAINER_ENVIRONMENT = {
    "BENTOML_HOST": "0.0.0.0",
    "BENTOML_DO_NOT_TRACK": "true",
    "NUMBA_CACHE_DIR": "/tmp/numba",
}


def build(version: str, file: str) -> str:
    # BentoML would install uv into the user's environment to lock requirements that are pinned already.
    configuration.get_uv_command = list
    config = BentoBuildConfig(
        service="service:service",
        labels={"model_version": version},
        envs=[BentoEnvSchema(name, value) for name, value in _CONTAINER_ENVIRONMENT.items()],
        python={"requirements_txt": "requirements.txt", "lock_packages": False},
    )
    bento = bentoml.Bento.create(config, version=version)
    with contextlib.suppress(NotFound):  # only now that its replacement is built
        bentoml.delete(bento.tag)
    bento.save()
    if file:
        # BentoML reads its target as a URL, so it is not shown a user's path, which may hold # or %.
        exported = bentoml.export_bento(bento.tag, os.path.abspath("exported.bento"))
        os.replace(shutil.move(exported, f"{file}.unfinished"), file)
    return bentoml.get(bento.tag).path


if __name__ == "__main__":
    print(build(*sys.argv[1:]))
