from stress.lengths import LONG

# Installing and training with dozens of releases takes too long for the default run.
collect_ignore_glob = [] if LONG else ["test_*.py"]
