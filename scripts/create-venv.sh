#!/bin/sh
# Usage: create-venv.sh DIRECTORY
# Creates a virtual environment with the Python of .python-version, unless DIRECTORY holds one.
# It takes an installed interpreter if there is one, and otherwise gets one with uv or conda.
set -eu
version=$(cat "$(dirname "$0")/../.python-version")
case $1 in /*) venv=$1 ;; *) venv=$PWD/$1 ;; esac
tools=$venv-tools

has_version() {
    "$1" -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null
}

find_installed_python() {
    for python in "python$version" python3 "$tools/python/bin/python"; do
        if has_version "$python"; then echo "$python" && return; fi
    done
    pyenv_root=$(pyenv prefix "$version" 2>/dev/null) && echo "$pyenv_root/bin/python"
}

install_python_with_uv() {
    if ! uv=$(command -v uv); then
        uv=$tools/uv/bin/uv
        python3 -m venv "$tools/uv" && "$tools/uv/bin/pip" install --quiet uv >&2 || return
    fi
    "$uv" python find --system "$version" 2>/dev/null && return
    "$uv" python install --no-bin "$version" >&2 && "$uv" python find --system "$version"
}

install_python_with_conda() {
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return
    "$conda" create --quiet --yes --prefix "$tools/python" --override-channels \
        --channel conda-forge "python=$version" >&2 && echo "$tools/python/bin/python"
}

if [ -e "$venv" ]; then
    if ! has_version "$venv/bin/python"; then
        echo "error: $1 is not a Python $version environment; remove it and try again" >&2
        exit 1
    fi
    "$venv/bin/python" -c "import pip" 2>/dev/null || "$venv/bin/python" -m ensurepip >/dev/null
    exit
fi

# Inside the clone, pyenv's python3 fails if the version of .python-version is not installed.
cd /
if ! python=$(find_installed_python || install_python_with_uv || install_python_with_conda); then
    echo "error: Python $version was not found and could not be downloaded; install it from" \
        "python.org or with your package manager, put python$version on PATH, and try again" >&2
    exit 1
fi
"$python" -m venv "$venv"
