"""Takes Nequix files apart and puts them together, for tests that change them."""

import io
import json

import numpy as np


def split(content):
    stream = io.BytesIO(content)
    config, arrays = json.loads(stream.readline()), []
    while stream.tell() < len(content):
        arrays.append(np.load(stream))
    return config, arrays


def joined(config, arrays):
    stream = io.BytesIO()
    stream.write(json.dumps(config).encode() + b"\n")
    for array in arrays:
        np.save(stream, array)
    return stream.getvalue()
