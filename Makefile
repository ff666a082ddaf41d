PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PIP := -m pip install --quiet --disable-pip-version-check -c constraints.txt
# A GPU box may have torch in its own Python, and no way to make .venv.
GPU_PYTHON ?= $(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON))
TTNN_PYTHON ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.12*/bin/python) python3.12)
BENCHMARKS ?= timers battery races turns deciding oracle shapes functions remote kernels reader
NOW := $(shell date +%Y%m%d-%H%M%S)

.PHONY: help versus collate setup setup-ttnn test test-full lint bench gpu-check ttnn-check

help: ## List these targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "  make %-12s%s\n", $$1, $$2}' Makefile

versus: $(READY) ## Run the quick suite on each lane that can run, and print who is faster
	@$(BIN)/versus run -w quick --precision 1 --time-limit 75 $(FLAGS)

collate: $(READY) ## Join ./*.jsonl, or the newest run under results/, or FILES=...
	@$(BIN)/versus collate --prefer-torch $(FLAGS) $(FILES)

setup: $(READY) ## Make .venv, with torch, tinygrad and the development tools

$(READY): pyproject.toml constraints.txt
	@echo "Setting up .venv; the first time, this takes a few minutes." >&2
	@test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@$(BIN)/python $(PIP) -e '.[torch,tinygrad,dev]' >&2
	@touch $@

setup-ttnn: .venv-ttnn/.ready ## Make .venv-ttnn, with Python 3.12 and ttnn

.venv-ttnn/.ready:
	@command -v $(TTNN_PYTHON) >/dev/null || { echo "ttnn needs Python 3.12; install it, or set TTNN_PYTHON=/path/to/python" >&2; exit 3; }
	$(TTNN_PYTHON) -m venv .venv-ttnn
	.venv-ttnn/bin/python $(PIP) ttnn
	@touch $@

test: $(READY) ## Run the tests
	$(BIN)/pytest -q -n 2 -m 'not full and not gpu'

test-full: $(READY) ## Run the heavy tests: full sizes, other environments, servers, the browser
	$(BIN)/pytest -q -n 2 --dist loadgroup -m full

lint: $(READY) ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=lanes:. $(BIN)/lint-imports --no-cache --no-logo

bench: $(READY) ## Measure the figures in docs/figures.md; about five hours on a quiet machine
	@for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python benchmarks/$$name.py || exit; done

gpu-check: ## On a GPU: run its tests and the battery, and save the rows under results/
	$(GPU_PYTHON) tests/gpu/check.py results/gpu-check-$(NOW)

ttnn-check: $(READY) .venv-ttnn/.ready ## On a Tenstorrent card: run every kind, eager and traced
	$(BIN)/versus run ttnn 'ttnn --mode trace' --rounds 1 --out results/ttnn-check-$(NOW) -w quick \
		-w matmul_bf16_1024 -w attention_bf16_1024x64 -w softmax_f32_45x131 -w matmul_f32_333x77x129
