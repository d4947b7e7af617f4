PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench programs object-store compiled check-install check-stack lock

install: .venv/.installed

.venv/.installed: infra/requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 13) else "Python 3.11 to 3.13 is needed: make PYTHON=python3.12")'
	@echo "Installing into .venv; this takes a few minutes the first time"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --no-deps -r infra/requirements.txt
	@$(BIN)/pip install --quiet -c infra/requirements.txt -e .
	@touch $@

demo: install
	@$(BIN)/nilm demo

# Without Chromium, Firefox or nginx, the tests that need it skip and say so.
programs:
	@(command -v chromium && command -v firefox-esr && command -v nginx) >/dev/null || \
		! command -v apt-get >/dev/null || test "$$(id -u)" != 0 || \
		(apt-get update -qq && apt-get install -y -qq chromium firefox-esr nginx-light openssl >/dev/null)

# Without SeaweedFS, the tests against a real S3 store skip and say so.
object-store: install
	@test -x $(BIN)/weed || command -v weed >/dev/null || ! command -v micromamba >/dev/null || \
		(micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/seaweedfs" --override-channels --channel conda-forge seaweedfs && \
		ln -sf ../seaweedfs/bin/weed $(BIN)/weed)

# Compiled once here, the code is not compiled again by every process that the tests start.
compiled: install
	@$(BIN)/python -m compileall -q nilm_etl nilm_models serving flows benchmarks
	@$(BIN)/python -m tests.kernels

# Three workers keep two cores busy, as many tests wait for a server.
test: install programs object-store compiled
	$(BIN)/pytest -q -n 3 --dist loadscope

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	@$(BIN)/python -m benchmarks

check-install: install
	@UV=$(BIN)/uv infra/check-install.sh

# The programs are the versions of the images in infra/compose.yaml. Without micromamba, put them on PATH yourself.
check-stack: compiled
	@test -x .venv/stack/bin/weed || ! command -v micromamba >/dev/null || \
		micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/stack" --override-channels --channel conda-forge \
			docker-compose postgresql=17 seaweedfs=4.18
	@PATH="$(CURDIR)/.venv/stack/bin:$$PATH" $(BIN)/python -m tests.stack

# Which CUDA libraries torch needs depends on its build, so pip adds those itself.
lock:
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate --quiet \
		-o infra/requirements.txt
	sed -i.old -E '/^(nvidia-|cuda-|triton)/d' infra/requirements.txt && rm infra/requirements.txt.old
