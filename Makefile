PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

.PHONY: demo test test-slow bench lint

demo: .venv/client
	test -e demo/cloudtrain.yaml || "$(BIN)/cloudtrain" init demo
	cd demo && "$(BIN)/cloudtrain" run

test: .venv/dev
	"$(BIN)/python" -m tests.tools
	"$(BIN)/python" -m pytest -n 4 --dist worksteal

test-slow: .venv/dev
	"$(BIN)/python" -m pytest -m slow

# As root. For example: make bench ARGS="--rounds 5 photos next"
bench: .venv/dev
	"$(BIN)/python" -m benchmarks.speed $(ARGS)

# These two do not follow the package mapping in pyproject.toml, so they get the installed layout.
lint: .venv/dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf build/typed && mkdir -p build/typed && cp -Rp cloudtrain build/typed/
	cp -Rp infra recipes templates build/typed/cloudtrain/
	cd build/typed && "$(BIN)/mypy" --strict --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache --explicit-package-bases cloudtrain
	cd build/typed && "$(BIN)/lint-imports" --no-cache --no-logo ../../pyproject.toml

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "cloudtrain needs Python 3.11 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/client: pyproject.toml | .venv/bin/pip
	"$(BIN)/pip" install --quiet -e .
	touch $@

.venv/dev: pyproject.toml | .venv/bin/pip
	"$(BIN)/pip" install --quiet -e '.[dev]'
	touch $@ .venv/client
