"""Times lleaves in its own environment. Arguments: a model, a file of rows, batch sizes."""

import json
import sys

import lleaves
import numpy as np

from benchmarks.timing import measure_microseconds_per_row

path, rows_path, *batches = sys.argv[1:]
model, rows = lleaves.Model(path), np.load(rows_path)
model.compile(cache=f"{path}.lleaves")
times = [
    measure_microseconds_per_row(lambda x: model.predict(x, n_jobs=1), rows, int(n))
    for n in batches
]
print(json.dumps(times))
