"""Many structures at once. To follow one, read stream.py, then preparation.py, jobs.py and result.py."""

from freshet.batches.functions import evaluate, relax
from freshet.batches.result import Result

__all__ = ["Result", "evaluate", "relax"]
