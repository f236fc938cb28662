# Sourced by .ci/run. Installs into Debian, .venv and $tools, and exports what the tests look for.

missing=()
need() { [ -e "$1" ] || command -v "$1" >/dev/null || missing+=("${@:2}"); }
need c++ g++
need clang clang
need llvm-objdump llvm
need cmake cmake
need make make
need curl curl
need musl-gcc musl-tools
need arm-none-eabi-gcc gcc-arm-none-eabi
need qemu-system-arm qemu-system-arm
need qemu-aarch64 qemu-user
need /usr/aarch64-linux-gnu/lib/libc.so.6 libc6-arm64-cross
need /usr/lib/wine/wine64 wine wine64
need chromium chromium
need java default-jre-headless
need /usr/share/maven-repo/org/apache/maven/plugins/maven-jar-plugin \
    maven libmaven-compiler-plugin-java libmaven-jar-plugin-java libmaven-resources-plugin-java
need h2load nghttp2-client
need protoc-gen-go-grpc protoc-gen-go protoc-gen-go-grpc
# apt's default, golang-github-golang-protobuf-1-3-dev, panics on current generated code.
need /usr/share/gocode/src/google.golang.org/grpc \
    golang-google-grpc-dev golang-google-protobuf-dev golang-github-golang-protobuf-1-5-dev
if [ ${#missing[@]} -gt 0 ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
fi

# What Debian lacks, or has too old. Only the programs linked into $tools/bin go on PATH.
mkdir "$tools/bin"
export PATH="$tools/bin:$PATH"
create_conda_environment() {
    micromamba create --quiet --yes --prefix "$tools/$1" --channel conda-forge "${@:2}"
}
create_conda_environment conda grpcurl python=3.12 openjdk=25 go-nocgo
ln -s "$tools"/conda/bin/{grpcurl,go,gofmt} "$tools/bin/"
export TREESMITH_TEST_JAVA_HOME="$tools/conda/lib/jvm"
create_conda_environment signing sigtool cctools_impl_osx-arm64
ln -s "$tools"/signing/bin/{codesign,arm64-apple-darwin20.0.0-codesign_allocate} "$tools/bin/"
command -v cargo >/dev/null || { create_conda_environment rust rust && PATH="$PATH:$tools/rust/bin"; }
command -v node >/dev/null || { create_conda_environment node nodejs=26 && PATH="$PATH:$tools/node/bin"; }

npm install --silent --prefix "$tools/npm" typescript @grpc/grpc-js @grpc/proto-loader
ln -s "$tools/npm/node_modules/.bin/tsc" "$tools/bin/"
export TREESMITH_TEST_NODE_MODULES="$tools/npm/node_modules"

# uv fills the environments much faster than pip would.
sh scripts/create-venv.sh .venv
.venv/bin/python -m pip install --quiet uv
install_packages() { .venv/bin/uv pip install --quiet --python "$1/bin/python" "${@:2}"; }
create_environment() {
    .venv/bin/uv venv --quiet --python "$2" "$tools/$1"
    install_packages "$tools/$1" "${@:3}"
}
install_packages .venv --editable '.[test]'
create_environment kserve .venv/bin/python kserve
export TREESMITH_TEST_KSERVE_PYTHON="$tools/kserve/bin/python"
create_environment mlserver "$tools/conda/bin/python" mlserver mlserver-lightgbm mlserver-xgboost
export TREESMITH_TEST_MLSERVER_PYTHON="$tools/mlserver/bin/python"
UV=.venv/bin/uv PYTHON=.venv/bin/python sh scripts/create-wine-python.sh "$tools/wine"
export TREESMITH_TEST_WINE_PYTHON="$tools/wine"

# perf_analyzer needs glibc 2.38, so it runs under conda-forge's.
install_packages "$tools/conda" --target "$tools/perf" --python-platform x86_64-manylinux_2_39 \
    'perf-analyzer>2'
create_conda_environment glibc sysroot_linux-64=2.39 libstdcxx
libc="$tools/glibc/x86_64-conda-linux-gnu/sysroot/lib64"
export TREESMITH_TEST_PERF_ANALYZER="$tools/bin/perf_analyzer"
cat >"$TREESMITH_TEST_PERF_ANALYZER" <<SCRIPT
#!/bin/sh
exec $libc/ld-linux-x86-64.so.2 --library-path $libc:$tools/glibc/lib:/lib/x86_64-linux-gnu \\
    $tools/perf/perf_analyzer/bin/perf_analyzer "\$@"
SCRIPT
chmod +x "$TREESMITH_TEST_PERF_ANALYZER"
