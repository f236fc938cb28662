"""Generated files replace only generated files."""

from pathlib import Path

import pytest

import treesmith as ts

MODEL = Path(__file__).parents[2] / "examples" / "diabetes" / "model.txt"
WRITERS = {
    "library": lambda directory: ts.compile(MODEL, directory / "model.so", rounds=2),
    "firmware": lambda directory: ts.export_c(MODEL, directory, self_test=True, rounds=2),
    "onnx": lambda directory: ts.export_onnx(MODEL, directory / "model.onnx", rounds=2),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_only_generated_files_are_replaced(writer, tmp_path):
    WRITERS[writer](tmp_path)
    WRITERS[writer](tmp_path)
    generated = {path: path.read_bytes() for path in tmp_path.iterdir()}
    source = b'/* Calls a treesmith model. */\nint f() { return model_use_variant("avx2"); }\n'
    for path, content in generated.items():
        path.write_bytes(source)
        with pytest.raises(ts.TreesmithError, match=f"{path.name} was not written by treesmith"):
            WRITERS[writer](tmp_path)
        assert {file: file.read_bytes() for file in generated} == generated | {path: source}
        path.write_bytes(content)
