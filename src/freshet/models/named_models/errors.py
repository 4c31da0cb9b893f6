class DownloadError(Exception):
    """Its message completes the sentence "Can't download NAME: "."""
