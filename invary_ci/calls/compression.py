"""Undoing Content-Encoding a block at a time, so that a small reply cannot fill the memory."""

import zlib
from collections.abc import Iterator

_BLOCK_BYTES = 256 * 1024
_MOST_LAYERS = 4
_INFLATED = ("gzip", "x-gzip", "deflate")
# Any other word, such as `utf-8`, is a server's mistake for `identity`.
_UNSUPPORTED = ("br", "zstd", "compress")


class TooLarge(Exception):
    pass


class Undecodable(Exception):
    pass


class Decompressor:
    """Raises TooLarge as soon as any layer passes the limit, and zlib.error for damaged data."""

    def __init__(self, content_encoding: str, limit: int) -> None:
        names = [name.strip() for name in content_encoding.lower().split(",")]
        self._layers = [_Layer() for name in names[: _MOST_LAYERS + 1] if name in _INFLATED]
        if len(self._layers) > _MOST_LAYERS or any(name in _UNSUPPORTED for name in names):
            raise Undecodable(content_encoding)
        self._limit = limit
        self._sizes = [0] * (len(self._layers) + 1)

    def feed(self, data: bytes, depth: int = 0) -> Iterator[bytes]:
        self._sizes[depth] += len(data)
        if self._sizes[depth] > self._limit:
            raise TooLarge
        if depth == len(self._layers):
            yield data
            return
        for block in self._layers[depth].inflate(data):
            yield from self.feed(block, depth + 1)


class _Layer:
    def __init__(self) -> None:
        self._start = b""
        self._stream: zlib._Decompress | None = None

    def inflate(self, data: bytes) -> Iterator[bytes]:
        if self._stream is None:
            data = self._start = self._start + data
            if len(data) < 2:
                return
            # Some servers send `deflate` without zlib's header.
            is_zlib = data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0
            has_header = is_zlib or data.startswith(b"\x1f\x8b")
            self._stream = zlib.decompressobj(
                32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
            )
        while not self._stream.eof and (block := self._stream.decompress(data, _BLOCK_BYTES)):
            yield block
            data = self._stream.unconsumed_tail
