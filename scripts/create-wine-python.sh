#!/bin/sh
# Usage: create-wine-python.sh DIRECTORY
# Installs Python for Windows, with treesmith's dependencies, zig and Numba, for the tests that run
# under Wine; set TREESMITH_TEST_WINE_PYTHON=DIRECTORY for them. It needs wine, micromamba and uv,
# and a Python with the [zig] extra; UV and PYTHON can name the last two.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
directory=$(cd "$1" && pwd)
version=$(cat "$root/.python-version")

[ -e "$directory/python/python.exe" ] || micromamba create --quiet --yes --platform win-64 \
    --prefix "$directory/python" --override-channels --channel conda-forge "python=$version"
"${UV:-uv}" pip install --quiet --python "${PYTHON:-python3}" --only-binary :all: \
    --python-platform x86_64-pc-windows-msvc --python-version "$version" \
    --target "$directory/python/Lib/site-packages" \
    --requirements "$root/pyproject.toml" --extra zig numba scikit-learn

# Wine 8 lacks this DLL, which every extension module written in Rust imports.
cat >"$directory/bcryptprimitives.c" <<'SOURCE'
unsigned char SystemFunction036(void *buffer, unsigned long size); /* RtlGenRandom */
__declspec(dllexport) int ProcessPrng(void *buffer, unsigned long long size) {
    return SystemFunction036(buffer, (unsigned long)size);
}
int DllMainCRTStartup(void) { return 1; }
SOURCE
"${PYTHON:-python3}" -m ziglang cc -target x86_64-windows-gnu -O2 -s -shared -nostdlib -rtlib=none \
    "$directory/bcryptprimitives.c" -ladvapi32 -o "$directory/python/bcryptprimitives.dll"
# Wine 8 aborts in the WMI query of `platform`, which falls back to other calls without the module.
rm -f "$directory/python/DLLs/_wmi.pyd"

export WINEPREFIX="$directory/prefix" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml="
wine winecfg -v win10
wineserver --wait
