PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
CORE := $(shell find constrain/core -name '*.cpp' -o -name '*.hpp')

.PHONY: build
build:
	$(PIP) --no-build-isolation --no-deps --editable .
