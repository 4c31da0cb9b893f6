"""Structure files, and the files of a batch."""
