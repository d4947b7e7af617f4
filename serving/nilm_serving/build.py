"""Run by `package` in the staged folder: builds the Bento, saves it, and prints where it is."""

import contextlib
import os
import sys

import bentoml
from bentoml.exceptions import NotFound

from nilm_etl.core.errors import InputError
from nilm_serving.internals import build_unsaved
from nilm_serving.packaging import BUILD_REFUSED, VERSION_LABEL

# These reach only the Dockerfile. A container must listen on all its addresses, so it needs a key to start.
_CONTAINER_ENVIRONMENT = {
    "BENTOML_HOST": "0.0.0.0",
    "BENTOML_DO_NOT_TRACK": "true",
    "NUMBA_CACHE_DIR": "/tmp/numba",
}


def build(version: str, file: str) -> str:
    with contextlib.suppress(NotFound):
        earlier = bentoml.get(f"nilm:{version}")
        if earlier.tag.version == version and VERSION_LABEL not in earlier.info.labels:
            raise InputError(
                f"BentoML's store holds a {earlier.tag} that `nilm package` did not build: "
                "remove it with `bentoml delete`, or set BENTOML_HOME to another folder"
            )
    bento = build_unsaved(
        version,
        _CONTAINER_ENVIRONMENT,
        service="service:service",
        labels={VERSION_LABEL: version},
        python={"requirements_txt": "requirements.txt", "lock_packages": False},
    )
    with contextlib.suppress(NotFound):  # only now that its replacement is built
        bentoml.delete(bento.tag)
    bento.save()
    if file:
        bentoml.export_bento(bento.tag, os.path.abspath(file))
    return bentoml.get(bento.tag).path


if __name__ == "__main__":
    try:
        print(build(*sys.argv[1:]))
    except InputError as error:
        print(error)
        sys.exit(BUILD_REFUSED)
