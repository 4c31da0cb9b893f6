"""These tests have a short form, which is the default, and a long one."""

import os

LONG = bool(os.environ.get("FRESHET_LONG_TESTS"))
SEED = int(os.environ.get("FRESHET_FUZZ_SEED") or 0)


def length(short, long):
    return long if LONG else short
