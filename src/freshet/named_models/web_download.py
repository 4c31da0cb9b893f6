"""Downloads one address into memory, so that no interruption can leave half a file behind."""

import io

_PATIENCE = 120  # seconds of silence
_BLOCK = 1 << 18


class DownloadError(Exception):
    pass


def download(url: str) -> bytes:
    # Slow to import, and needed once for each model.
    import http.client
    import ssl
    import urllib.error
    import urllib.request

    from tqdm import tqdm

    content = io.BytesIO()
    try:
        request = urllib.request.Request(url, headers={"User-Agent": "freshet"})
        with urllib.request.urlopen(request, timeout=_PATIENCE) as response:
            size = response.length
            with tqdm(total=size, unit="B", unit_scale=True, delay=1, disable=None) as bar:  # only on a terminal
                while block := response.read(_BLOCK):
                    bar.update(content.write(block))
    except urllib.error.HTTPError as error:
        error.close()
        raise DownloadError(f"{url} answered {error.code} {error.reason}. Try again later.") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = error.reason if isinstance(error, urllib.error.URLError) else error
        distrusted = isinstance(reason, ssl.SSLCertVerificationError)
        remedy = "Set SSL_CERT_FILE to your site's certificates" if distrusted else "Check the network and https_proxy"
        raise DownloadError(f"{url} can't be read ({reason}). {remedy}.") from None
    if size is not None and content.tell() < size:
        raise DownloadError(f"the connection closed after {content.tell():,} of {size:,} bytes. Try again.")
    return content.getvalue()
