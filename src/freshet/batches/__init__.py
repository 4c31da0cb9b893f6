"""Many structures at once. To follow one, read functions.py, stream.py, preparation.py, jobs.py and result.py."""
