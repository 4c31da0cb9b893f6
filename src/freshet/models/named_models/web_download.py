"""Downloads one address over HTTPS. urllib3 decides when to try again, and each retry resumes at the last byte."""

import contextlib
import io
import ssl
import urllib.parse
import urllib.request
from collections.abc import Iterator
from typing import BinaryIO

import urllib3
from tqdm import tqdm

from freshet.models.named_models.errors import DownloadError

# Waits for 0, 2, 4 and 8 s, or as long as a busy server asks.
_RETRY = urllib3.Retry(total=4, other=0, backoff_factor=1, status_forcelist=(408, 429, 500, 502, 503, 504))
_TIMEOUT = urllib3.Timeout(connect=15, read=120)
_MOST_REDIRECTS = 10
_BLOCK = 1 << 13  # a block that is cut short is lost


def read(url: str) -> bytes:
    content = io.BytesIO()
    download(url, content)
    return content.getvalue()


def download(url: str, file: BinaryIO) -> None:
    """Completes `file`, which holds the start of the content or nothing."""
    retry = _RETRY
    try:
        while True:
            start = file.seek(0, io.SEEK_END)
            with _opened(url, start) as response:
                try:
                    return _copy(response, file)
                except urllib3.exceptions.HTTPError as error:
                    # Only tries that bring nothing new count, so a large file gets through a bad connection.
                    retry = _RETRY if file.tell() > start and response.status == 206 else retry
                    retry = retry.increment("GET", url, error=urllib3.exceptions.ProtocolError(error))
            retry.sleep()
    except urllib3.exceptions.HTTPError as error:
        reason = error.reason if isinstance(error, urllib3.exceptions.MaxRetryError) else error
        distrusted = reason is not None and any(isinstance(part, ssl.SSLCertVerificationError) for part in reason.args)
        remedy = "Set SSL_CERT_FILE to your site's certificates" if distrusted else "Check the network and https_proxy"
        raise DownloadError(f"{url} can't be read ({reason}). {remedy}, and try again.") from None


def _copy(response: urllib3.BaseHTTPResponse, file: BinaryIO) -> None:
    if response.status == 416:  # there is nothing after what the file has
        return
    if response.status == 200:  # the server ignores ranges
        file.truncate(file.seek(0))
    size = response.length_remaining and file.tell() + response.length_remaining
    with tqdm(initial=file.tell(), total=size, unit="B", unit_scale=True, delay=1, disable=None) as bar:
        for block in response.stream(_BLOCK):
            bar.update(file.write(block))
            file.flush()


@contextlib.contextmanager
def _opened(url: str, start: int) -> Iterator[urllib3.BaseHTTPResponse]:
    """Follows redirects itself, since urllib3 would follow one to plain http."""
    headers = {"User-Agent": "freshet"} | ({"Range": f"bytes={start}-"} if start else {})
    for _ in range(_MOST_REDIRECTS):
        if not url.lower().startswith("https://"):
            raise DownloadError(f"{url} is not an https address, so anyone on the way could replace the file.")
        with (
            _connections(url) as pool,
            pool.request(
                "GET", url, headers=headers, retries=_RETRY, timeout=_TIMEOUT, redirect=False, preload_content=False
            ) as response,
        ):
            if location := response.get_redirect_location():
                url = urllib.parse.urljoin(url, location)
            elif response.status == 200 or (start and response.status in (206, 416)):
                yield response
                return
            else:
                raise DownloadError(f"{url} answered {response.status} {response.reason}. Try again later.")
    raise DownloadError(f"{url} redirects without end. Try again later.")


def _connections(url: str) -> urllib3.PoolManager:
    """urllib3 does not read https_proxy and no_proxy."""
    proxy = urllib.request.getproxies().get("https")
    if not proxy or urllib.request.proxy_bypass(urllib3.util.parse_url(url).netloc or ""):
        return urllib3.PoolManager()
    address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=address.auth and urllib.parse.unquote(address.auth))
    return urllib3.ProxyManager(address._replace(auth=None).url, proxy_headers=login)
