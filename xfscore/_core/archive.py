"""Named arrays as an ``.npz`` file that is written whole or not at all, and checked byte by byte.

ZIP has a checksum for the contents of each member. The archive's comment adds one for all the other
bytes, as docs/file-format.md defines it.
"""

import encodings.cp437  # noqa: F401  zipfile would import it later, when a fork does not wait.
import errno
import io
import os
import re
import shutil
import struct
import sys
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import IO, TypeAlias
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

if sys.platform != "win32":
    import fcntl

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

_COMMENT, _DIGITS = b"crc32:", 8
# The last bytes of a ZIP archive without a comment: a signature, counts, and the comment's length.
_PLAIN_END, _PLAIN_END_SIZE = re.compile(rb"PK\x05\x06.{16}\0\0", re.DOTALL), 22
# The start of a member's header, up to the lengths of its name and of its extra field.
_MEMBER_HEADER = struct.Struct("<26xHH")
_ARRAY_HEADERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_DRAFT_NAME = re.compile(r"\.xfscore-[0-9a-f]{32}\.tmp")


def _check_file_object(file: object, method: str, mode: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(
            f"path must be a path or a binary file object, not {type(file).__name__}. "
            f"Open a file with mode {mode!r}, and wrap bytes in io.BytesIO."
        )


def _frame_checksum(stream: IO[bytes], members: list[ZipInfo]) -> bytes:
    """The checksum of all bytes but the members' contents and the checksum's own digits."""
    frame = b""
    stream.seek(0)
    for member in members:
        header = stream.read(_MEMBER_HEADER.size)
        frame += header + stream.read(sum(_MEMBER_HEADER.unpack(header)))
        stream.seek(member.compress_size, os.SEEK_CUR)
    return b"%08x" % zlib.crc32(frame + stream.read()[:-_DIGITS])


def _pack(stream: IO[bytes], arrays: Mapping[str, np.ndarray]) -> None:
    """Fills an empty stream that can also be read."""
    with ZipFile(stream, "w") as archive:
        archive.comment = _COMMENT + b"0" * _DIGITS
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)
    checksum = _frame_checksum(stream, archive.infolist())
    stream.seek(-_DIGITS, os.SEEK_END)
    stream.write(checksum)


def _remove_abandoned_drafts(folder: Path) -> None:
    """Deletes what killed processes left. A draft is locked for as long as its writer lives."""
    with suppress(OSError):
        for name in filter(_DRAFT_NAME.fullmatch, os.listdir(folder)):
            with suppress(OSError):
                if sys.platform != "win32":  # Windows itself refuses to delete an open file.
                    with open(folder / name, "rb") as draft:
                        fcntl.flock(draft, fcntl.LOCK_SH | fcntl.LOCK_NB)
                os.unlink(folder / name)


def _replace(target: Path, arrays: Mapping[str, np.ndarray]) -> bool:
    """Writes a draft beside the target and renames it. False if the draft was deleted meanwhile.

    Another save can take it for abandoned just before it is locked or just after it is closed, and
    on a network file system whose locks do not reach other machines.
    """
    # Not from tempfile, whose files only their owner may read.
    draft = target.with_name(f".xfscore-{uuid.uuid4().hex}.tmp")
    created = False
    try:
        with open(draft, "x+b") as stream:
            created = True
            if sys.platform != "win32":
                with suppress(OSError):  # A file system without locks keeps abandoned drafts.
                    fcntl.flock(stream, fcntl.LOCK_EX)
            if target.exists():
                shutil.copymode(target, draft)
            _pack(stream, arrays)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except OSError as error:
        if created and error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        raise
    finally:
        with suppress(OSError):
            draft.unlink()
    return True


def write(file: File, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes to a file object at its position, or replaces the file at a path in one step."""
    if not isinstance(file, str | os.PathLike):
        _check_file_object(file, "write", "wb")
        packed = io.BytesIO()
        _pack(packed, arrays)
        unwritten = packed.getbuffer()
        while unwritten:  # An unbuffered file may take only a part; some objects report nothing.
            written = file.write(unwritten)
            unwritten = unwritten[len(unwritten) if written is None else written :]
        return
    target = Path(file).resolve()
    if target.exists() and not target.is_file():
        kind = IsADirectoryError if target.is_dir() else OSError
        raise kind(f"path={os.fspath(file)!r} is not a regular file. Pass the name of one.")
    _remove_abandoned_drafts(target.parent)
    try:
        while not _replace(target, arrays):
            pass
    except OSError as error:
        if error.errno is not None:
            error.filename = os.fspath(file)  # The caller does not know the draft.
        raise


def _array(archive: ZipFile, member: ZipInfo) -> np.ndarray:
    """A member's array. It must fill the member, whose checksum is compared only at its end."""
    with archive.open(member) as stream:
        shape, _, dtype = _ARRAY_HEADERS[npy.read_magic(stream)](stream)
        if stream.tell() + prod(shape) * dtype.itemsize != member.file_size:
            raise ValueError(f"the header of {member.filename} does not match its size")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def _most_contents(member: ZipInfo) -> int:
    """The bytes that a member can hold. Deflate, as in ``savez_compressed``, packs 1032 into 1."""
    return member.compress_size * (1 if member.compress_type == ZIP_STORED else 1032)


def _unpack(stream: IO[bytes], archive: ZipFile) -> dict[str, np.ndarray]:
    members, size = archive.infolist(), stream.seek(0, os.SEEK_END)
    stored = sum(member.compress_size for member in members)
    if stored > size or any(member.file_size > _most_contents(member) for member in members):
        raise ValueError("its members are larger than the file")
    stream.seek(-_PLAIN_END_SIZE, os.SEEK_END)
    # What numpy.savez writes has no comment, and only the checksums of its members.
    has_comment = not _PLAIN_END.match(stream.read())
    if has_comment and archive.comment != _COMMENT + _frame_checksum(stream, members):
        raise ValueError("the checksum of its headers is wrong")
    arrays = (member for member in members if member.filename.endswith(".npy"))
    return {member.filename.removesuffix(".npy"): _array(archive, member) for member in arrays}


def describe(file: File) -> str:
    """The file as the subject of an error message."""
    return f"path={os.fspath(file)!r}" if isinstance(file, str | os.PathLike) else "The file"


@contextmanager
def refusing(problem: str, remedy: str = "Pass a whole file that save() wrote.") -> Iterator[None]:
    """Turns whatever the readers of ZIP, NPY and JSON raise on bad bytes into one error."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"{problem} ({type(error).__name__}: {error}). {remedy}") from error


def read(file: File) -> dict[str, np.ndarray]:
    """The arrays in the file at a path, or in the rest of a file object."""
    with _opened(file) as stream:
        with refusing(f"{describe(file)} is truncated, or not an .npz file"):
            archive = ZipFile(stream)
        with archive, refusing(f"{describe(file)} is damaged, or not from xfscore"):
            return _unpack(stream, archive)


def _opened(file: File) -> IO[bytes]:
    if isinstance(file, str | os.PathLike):
        return open(file, "rb")
    _check_file_object(file, "read", "rb")
    return io.BytesIO(file.read())
