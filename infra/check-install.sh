#!/usr/bin/env bash
# Installs the project as a user would, with no lock file and outside the checkout, and runs `nilm demo`.
# For each Python it tries the git URL of the last commit, and then a wheel of the working tree.
# PYTHONS=3.12 and FORMS=wheel narrow it, and UV_TORCH_BACKEND=cpu spares the download of PyTorch's CUDA build.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
uv=$(command -v "${UV:-uv}") || { echo "This needs uv: pip install uv" >&2; exit 2; }
uv=$(realpath "$uv")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH VIRTUAL_ENV PREFECT_API_URL
export PREFECT_HOME=$work/prefect BENTOML_HOME=$work/bentoml UV_NO_CONFIG=1 UV_PYTHON_DOWNLOADS=never
cd "$work"

interpreter() {
    "$uv" python find --system "$1" 2>/dev/null && return
    local conda
    conda=$(command -v micromamba || command -v conda) || {
        echo "Python $1 is missing, and there is no micromamba or conda to fetch it" >&2
        return 2
    }
    "$conda" create --yes --quiet --prefix "$work/conda-$1" --override-channels --channel conda-forge "python=$1" >&2
    echo "$work/conda-$1/bin/python"
}

"$uv" build --quiet --wheel --out-dir "$work" "$checkout"
git_url=git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)

for version in ${PYTHONS:-3.11 3.13}; do
    python=$(interpreter "$version")
    # Both forms declare the same libraries, so they share an environment and its compiled bytecode.
    environment=$work/python-$version
    "$uv" venv --quiet --python "$python" "$environment"
    for form in ${FORMS:-git wheel}; do
        echo "== Python $version, from the $form"
        if [ "$form" = git ]; then package=$git_url; else package=$(echo "$work"/*.whl); fi
        "$uv" pip install --quiet --python "$environment" "$package"
        "$uv" pip check --quiet --python "$environment"
        "$uv" pip freeze --quiet --python "$environment" | grep -iE '^(numpy|prefect|scikit-learn|torch)==' | xargs
        mkdir "$version-$form"
        (cd "$version-$form" && "$environment/bin/nilm" demo >demo.log 2>&1) || { cat "$version-$form/demo.log"; exit 1; }
        "$uv" pip uninstall --quiet --python "$environment" nilm-platform
    done
done
echo "Every install ran the demo"
