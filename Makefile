PYTHON ?= python3
BIN := .venv/bin
# The version that the figures in docs/ were measured with. Any from 2.11 on is supported.
TORCH ?= torch==2.13.0

.PHONY: setup test lint lint-js demo bench bench-quick reference

setup: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip install --quiet --editable '.[all,dev]'
	touch $@

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

node_modules/.installed: package.json
	npm install --silent --no-package-lock --no-audit --no-fund
	touch $@

lint-js: node_modules/.installed
	npm run --silent lint

demo: data/downloads/shakespeare.txt
	$(BIN)/rnnlm train $< --time 1m
	$(BIN)/rnnlm eval
	$(BIN)/rnnlm sample --prompt "My lord," --count 3 --temperature 0.8

bench: data/downloads/ptb/train.txt
	$(BIN)/python -m benchmarks $(ARGS)

bench-quick: data/downloads/ptb/train.txt
	$(BIN)/python -m benchmarks --quick $(ARGS)

reference: setup
	$(BIN)/python -m tests.reference

data/downloads/shakespeare.txt: | setup
	$(BIN)/python data/fetch.py shakespeare

data/downloads/ptb/train.txt: | setup
	$(BIN)/python data/fetch.py ptb
