#!/bin/sh
# Installs treesmith into .venv, compiles the bundled model, and scores ten rows with it.
set -eu
cd "$(dirname "$0")/.."

sh scripts/create-venv.sh .venv
if command -v cc >/dev/null; then package=.; else package='.[zig]'; fi
.venv/bin/python -m pip install --quiet --editable "$package"

.venv/bin/treesmith compile examples/diabetes/model.txt -o model.so
.venv/bin/treesmith predict model.so examples/diabetes/patients.csv
