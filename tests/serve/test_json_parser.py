"""The lazy parser agrees with the standard library, wherever its blocks happen to end."""

import json
import random

import pytest

from treesmith.serve.transports.rest import json_parser

FRAGMENTS = ['"', "\\", "\\\\", "[", "]", "{", "}", ",", '"data":[', "é", " ", "a"]


def generate_value(generator, depth):
    kind = generator.randrange(4 if depth else 2)
    if kind == 0:
        return "".join(generator.choices(FRAGMENTS, k=generator.randrange(6)))
    if kind == 1:
        return generator.choice([None, True, -7, 0.25, float("nan"), float("-inf")])
    values = [generate_value(generator, depth - 1) for _ in range(generator.randrange(4))]
    return values if kind == 2 else dict(zip(["data", "shape", '"data'], values, strict=False))


def parse_and_dump(parse, text):
    def expand_array(array):
        return [value for segment in array.parse_segments() for value in segment]

    try:
        return json.dumps(parse(text), default=expand_array)
    except ValueError:
        return None


@pytest.mark.parametrize("block_bytes", [1, 2, 7, 32])
def test_valid_and_damaged_bodies(monkeypatch, block_bytes):
    monkeypatch.setattr(json_parser, "BLOCK_BYTES", block_bytes)
    generator = random.Random(block_bytes)
    for case in range(150):
        inputs = [
            {"name": generate_value(generator, 1), "data": [generate_value(generator, 2)] * count}
            for count in generator.choices(range(5), k=2)
        ]
        text = bytearray(json.dumps({"inputs": inputs}, separators=",:").encode())
        if case % 2:
            text[generator.randrange(len(text))] = generator.choice(b'",[]{} \\')
        assert parse_and_dump(json_parser.parse_json, text) == parse_and_dump(json.loads, text)


@pytest.mark.parametrize("data", ["[1,,2]", "[1,2,]", "[,1]", "[1 2]", "[1,2}", "[1,2"])
def test_a_misplaced_delimiter_is_an_error(monkeypatch, data):
    monkeypatch.setattr(json_parser, "BLOCK_BYTES", 1)
    text = b'{"inputs":[{"data":%b}]}' % data.encode()
    assert parse_and_dump(json_parser.parse_json, text) is None
