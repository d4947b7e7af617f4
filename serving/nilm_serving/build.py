"""Run by `package` in the staged folder: builds the Bento, saves it, and prints where it is."""

import contextlib
import os
import shutil
import sys

import bentoml
from bentoml.exceptions import NotFound

from nilm_etl.core.storage import writing
from nilm_serving.internals import build_unsaved

# These reach only the Dockerfile. A container must listen on all its addresses, so it needs a key to start.
_CONTAINER_ENVIRONMENT = {
    "BENTOML_HOST": "0.0.0.0",
    "BENTOML_DO_NOT_TRACK": "true",
    "NUMBA_CACHE_DIR": "/tmp/numba",
}


def build(version: str, file: str) -> str:
    bento = build_unsaved(
        version,
        _CONTAINER_ENVIRONMENT,
        service="service:service",
        labels={"model_version": version},
        python={"requirements_txt": "requirements.txt", "lock_packages": False},
    )
    with contextlib.suppress(NotFound):  # only now that its replacement is built
        bentoml.delete(bento.tag)
    bento.save()
    if file:
        # BentoML reads its target as a URL, so it is not shown a user's path, which may hold # or %.
        exported = bentoml.export_bento(bento.tag, os.path.abspath("exported.bento"))
        with open(exported, "rb") as source, writing(file) as target:
            shutil.copyfileobj(source, target)
    return bentoml.get(bento.tag).path


if __name__ == "__main__":
    print(build(*sys.argv[1:]))
