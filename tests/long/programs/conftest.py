from stress.lengths import LONG

# The programs take minutes to install.
collect_ignore_glob = [] if LONG else ["test_*.py"]
