"""Writing files."""

import errno
import gzip
import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ._errors import Error, InputError, MachineError


def pack(proto: Any) -> bytes:
    """As a .onnx.gz file. Equal models give equal bytes."""
    return gzip.compress(proto.SerializeToString(), compresslevel=3, mtime=0)


def is_special(path: Path) -> bool:
    """A pipe or a device, which cannot be replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


def cannot_write(path: Path, error: OSError) -> Error:
    is_machine = error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    kind = MachineError if is_machine else InputError
    return kind(f"cannot write '{path}': {error.strerror}")


def replace(path: Path, contents: bytes) -> None:
    """Writes `path` whole, or leaves it as it was."""
    try:
        if is_special(path):
            path.write_bytes(contents)
            return
        target = path.resolve()
        draft = target.with_name(f"{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("xb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from None


def append(path: Path, pieces: Iterable[memoryview]) -> None:
    try:
        with path.open("ab") as file:
            file.writelines(pieces)
    except OSError as error:
        raise cannot_write(path, error) from None
