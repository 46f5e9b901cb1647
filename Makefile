PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PROTO := authz/node/envoy/pb/check.proto
PROTOC = $(BIN)/python -m grpc_tools.protoc -Iproto $(PROTO)

.PHONY: demo test check generate

demo: $(INSTALLED)
	$(BIN)/authz demo $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest -n 2 -ra $(ARGS)

check: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	rm -rf build/generated && mkdir -p build/generated
	$(PROTOC) --python_out=build/generated --pyi_out=build/generated
	diff -r -x __init__.py -x __pycache__ build/generated/$(dir $(PROTO)) $(dir $(PROTO))

generate: $(INSTALLED)
	$(PROTOC) --python_out=. --pyi_out=.

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12 ...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[demo,postgres,dev]'
	touch $@
