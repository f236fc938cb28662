#!/bin/sh
# Installs what the tests need into .venv (or $VENV), then lints, checks types and runs them.
# Arguments go to pytest. Tests whose emulator or client is absent skip, and say so.
set -eu
cd "$(dirname "$0")/.."
bin="${VENV:-.venv}/bin"

sh scripts/create-venv.sh "${VENV:-.venv}"
"$bin/python" -m pip install --quiet --editable '.[test]'

"$bin/ruff" check .
"$bin/ruff" format --check --quiet .
"$bin/lint-imports" --no-cache --no-logo
"$bin/mypy"
"$bin/python" -m pytest -q -rs --numprocesses auto --dist loadfile "$@"
