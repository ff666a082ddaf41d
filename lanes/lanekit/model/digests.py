"""Short digests of contents."""

import hashlib


def short_digest(content: str | bytes, digits: int = 12) -> str:
    """Rows and run folders store these, so the method must not change."""
    data = content.encode() if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:digits]
