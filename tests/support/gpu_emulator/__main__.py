"""Runs a command on the emulated GPU: PYTHONPATH=tests/support python -m gpu_emulator COMMAND..."""

import os
import sys

from gpu_emulator import environment

if len(sys.argv) < 2:
    sys.exit(__doc__)
os.execvpe(sys.argv[1], sys.argv[1:], os.environ | environment())
