class DownloadError(Exception):
    """Its text goes on from "Can't download NAME: "."""
