"""Undoing Content-Encoding a block at a time, so that a small reply cannot fill the memory."""

import sys
import zlib
from collections.abc import Iterator
from importlib import import_module
from typing import Any

_BLOCK_BYTES = 256 * 1024
_ZSTD_PIECE_BYTES = 8 * 1024
_MOST_LAYERS = 4
INSTALL_CODECS = "Install the extra that reads it: pip install 'invary-ci[compression]'"


class TooLarge(Exception):
    pass


class Undecodable(Exception):
    pass


class MissingCodec(Undecodable):
    pass


class Damaged(Exception):
    pass


class Decompressor:
    """Raises TooLarge as soon as any layer passes the limit, and Damaged for data that is."""

    def __init__(self, content_encoding: str, limit: int) -> None:
        names = [name.strip() for name in content_encoding.lower().split(",")]
        # Any other word, such as `utf-8`, is a server's mistake for `identity`.
        known = [name for name in names if name in _LAYERS]
        if len(known) > _MOST_LAYERS or "compress" in names:
            raise Undecodable(content_encoding)
        self._layers = [_LAYERS[name]() for name in reversed(known)]
        self._limit = limit
        self._sizes = [0] * (len(self._layers) + 1)

    def feed(self, data: bytes, depth: int = 0) -> Iterator[bytes]:
        self._sizes[depth] += len(data)
        if self._sizes[depth] > self._limit:
            raise TooLarge
        if depth == len(self._layers):
            yield data
            return
        layer = self._layers[depth]
        try:
            for block in layer.inflate(data):
                yield from self.feed(block, depth + 1)
        except layer.error as error:
            raise Damaged(str(error)) from None


class _Deflate:
    error = zlib.error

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


class _Brotli:
    def __init__(self) -> None:
        brotli = _codec("brotli", "br")
        self.error, self._stream = brotli.error, brotli.Decompressor()
        if not hasattr(self._stream, "can_accept_more_data"):  # before 1.2, output has no bound
            raise MissingCodec("br")

    def inflate(self, data: bytes) -> Iterator[bytes]:
        while not self._stream.is_finished():
            block, data = self._stream.process(data, output_buffer_limit=_BLOCK_BYTES), b""
            if not block and self._stream.can_accept_more_data():
                return
            yield block


class _Zstd:
    def __init__(self) -> None:
        module = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
        self._zstd = _codec(module, "zstd")
        self.error, self._stream = self._zstd.ZstdError, self._zstd.ZstdDecompressor()

    def inflate(self, data: bytes) -> Iterator[bytes]:
        # In pieces, because the end of each frame copies all the input that is left.
        for start in range(0, len(data), _ZSTD_PIECE_BYTES):
            piece = data[start : start + _ZSTD_PIECE_BYTES]
            while piece or not self._stream.needs_input:
                block, piece = self._stream.decompress(piece, _BLOCK_BYTES), b""
                yield block
                if self._stream.eof:  # a stream may have a frame for each event
                    piece, self._stream = self._stream.unused_data, self._zstd.ZstdDecompressor()


def _codec(module: str, encoding: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise MissingCodec(encoding) from None


_LAYERS: dict[str, type[_Deflate | _Brotli | _Zstd]] = {
    **dict.fromkeys(("gzip", "x-gzip", "deflate"), _Deflate),
    "br": _Brotli,
    "zstd": _Zstd,
}
