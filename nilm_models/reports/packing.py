"""Bulky text inside a page, compressed. The page's script unpacks it."""

import base64
import gzip

_LEVEL = 4  # nearly as small as the default, in half the time


def pack(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(errors="replace"), _LEVEL, mtime=0)).decode()
