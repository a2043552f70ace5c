"""Random access to an array in an NPZ file, compressed or not, in flat memory and with no copy on disk."""

import math
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from lensnet.data.pairs import kept_blocks
from lensnet.errors import PairsError
from lensnet.io.containers import array_header

Bookmark = tuple["zlib._Decompress", int]  # the decompressor's state, and its place in the file

_MOST_BOOKMARKS = 1024  # of about 50 kB each
_CHUNK = 1 << 14


class NpzArray:
    """A compressed stream can only be read forwards, so the decompressor's state is kept at the start of each block."""

    def __init__(self, path: Path, key: str) -> None:
        with zipfile.ZipFile(path) as archive, archive.open(member := archive.getinfo(f"{key}.npy")) as content:
            self.shape, fortran, self.dtype = array_header(content)
            header = content.tell()
        if fortran or self.dtype.hasobject or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise PairsError(f"{path} cannot be read a pair at a time. Save C-ordered arrays with numpy.savez.")
        with path.open("rb") as file:
            file.seek(member.header_offset + 26)  # the lengths of the name and the extra field, which the data follow
            start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        self.path, self.item_bytes = path, math.prod(self.shape[1:]) * self.dtype.itemsize
        self.block_length: int | None = None
        self._start = start + header
        if member.compress_type == zipfile.ZIP_DEFLATED:
            self.block_length = math.ceil(math.prod(self.shape[:1]) / _MOST_BOOKMARKS) or 1
            self._bookmarks = [self._inflate((zlib.decompressobj(-15), start), header)[1]]
            self._block = kept_blocks(self._unpack)

    def __getitem__(self, index: int) -> np.ndarray:
        count = math.prod(self.shape[1:])
        if self.block_length is None:
            flat = np.fromfile(self.path, self.dtype, count, offset=self._start + index * self.item_bytes)
        else:
            block, place = divmod(index, self.block_length)
            flat = np.frombuffer(self._block(block), self.dtype, count, place * self.item_bytes)
        return flat.reshape(self.shape[1:])

    def _unpack(self, block: int) -> bytes:
        for number in range(min(block, len(self._bookmarks) - 1), block + 1):
            content, end = self._inflate(self._bookmarks[number], (self.block_length or 1) * self.item_bytes)
            if number + 1 == len(self._bookmarks):
                self._bookmarks.append(end)
        return content

    def _inflate(self, bookmark: Bookmark, size: int) -> tuple[bytes, Bookmark]:
        inflater, parts = bookmark[0].copy(), []
        with self.path.open("rb") as file:
            file.seek(bookmark[1])
            while size > 0 and not inflater.eof and (packed := inflater.unconsumed_tail or file.read(_CHUNK)):
                parts.append(inflater.decompress(packed, size))
                size -= len(parts[-1])
            return b"".join(parts), (inflater, file.tell())
