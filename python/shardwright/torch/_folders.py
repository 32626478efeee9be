"""A state to and from a folder, in the format of torch.distributed.checkpoint.

1. The checkpoint is the file .metadata and the data files that it names. Each save gives its data
   files new names, and then replaces .metadata in one step, so the folder has a whole checkpoint
   at every moment after its first.
2. Only rank 0 deletes, and only data files that the .metadata on the disk does not name.
3. A load checks all that it will read before it changes anything.
"""

import contextlib
import io
import re
import uuid
import zipfile
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import FileSystem

from .._errors import Error, InputError
from ._disk import WriteError, cause, publish, sync, unwrapped

METADATA = ".metadata"
DATA = re.compile(r"__\d+_([0-9a-f]{32}_)?\d+\.distcp")  # rank, save, number


def damaged(folder: str | PathLike[str], why: str) -> InputError:
    return InputError(f"the checkpoint in {folder} is damaged: {why}")


def unreadable(folder: str | PathLike[str], error: BaseException) -> InputError:
    return InputError(f"cannot load the checkpoint in {folder}: {cause(error)}")


def metadata_of(folder: str | PathLike[str]) -> Any:
    try:
        return dcp.FileSystemReader(folder).read_metadata()
    except OSError as error:
        raise InputError(f"{folder} holds no checkpoint: {error.strerror}") from None
    except Exception as error:  # unpickling raises almost anything
        raise damaged(folder, f"{METADATA} cannot be read: {cause(error)}") from None


def sweep(folder: Path) -> None:
    """Deletes the data of earlier saves, whole or not. What resists is left for the next time."""
    with contextlib.suppress(OSError, InputError):
        paths = list(folder.iterdir())  # exists() could take a failing disk for a missing file
        places = metadata_of(folder).storage_data if folder / METADATA in paths else {}
        kept = {place.relative_path for place in places.values()}
        for path in paths:
            if DATA.fullmatch(path.name) and path.name not in kept:
                path.unlink()
        (folder / f"{METADATA}.tmp").unlink(missing_ok=True)


class Replacing(FileSystem):  # type: ignore[misc]
    """PyTorch deletes .metadata before it renames the new one, and meanwhile there is none."""

    def rm_file(self, path: Path) -> None:
        pass

    def rename(self, path: Path, new_path: Path) -> None:
        sync(path.parent)
        publish(path, new_path)


class Writer(dcp.FileSystemWriter):  # type: ignore[misc]
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.fs = Replacing()

    def prepare_local_plan(self, plan: Any) -> Any:
        """Without PyTorch's warning that it overwrites."""
        self.path.mkdir(parents=True, exist_ok=True)
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        sweep(self.path)  # a save that was killed may hold the room that this one needs
        plans, save = list(super().prepare_global_plan(plans)), uuid.uuid4().hex
        for plan in plans:
            plan.storage_data.prefix += f"{save}_"
        return plans

    def write_data(self, plan: Any, planner: Any) -> Any:
        with unwrapped():
            (written := super().write_data(plan, planner)).wait()
        return written

    def finish(self, metadata: Any, results: list[Any]) -> None:
        super().finish(metadata, results)
        sweep(self.path)


def is_intact(piece: bytes) -> bool:
    """A piece is a zip archive, whose checksums torch.load does not read."""
    try:
        with zipfile.ZipFile(io.BytesIO(piece)) as archive:
            # They are all zero after torch.serialization.set_crc32_options(False).
            return not any(own.CRC for own in archive.infolist()) or not archive.testzip()
    except Exception:  # a damaged header raises almost anything
        return False


class Reader(dcp.FileSystemReader):  # type: ignore[misc]
    def prepare_local_plan(self, plan: Any) -> Any:
        for index in dict.fromkeys(item.storage_index for item in plan.items):
            place = self.storage_data[index]
            name = place.relative_path
            try:
                with open(self.path / name, "rb") as file:
                    file.seek(place.offset)
                    piece = file.read(place.length)
            except FileNotFoundError:
                raise damaged(self.path, f"{name} is missing") from None
            if len(piece) < place.length:
                raise damaged(self.path, f"{name} is cut short")
            if not place.transform_descriptors and not is_intact(piece):
                raise damaged(self.path, f"{index.fqn} in {name} fails its checksum")
        return plan


def first_failure(
    failure: dcp.CheckpointException, explain: Callable[[Exception], Error]
) -> BaseException:
    """The same on every rank. Ctrl-C and sys.exit come first, and stay what they are."""
    errors = (error for _, (error, _) in sorted(failure.failures.items()))
    error: BaseException = min(errors, key=lambda own: isinstance(own, Exception))
    return (
        explain(error) if isinstance(error, Exception) and not isinstance(error, Error) else error
    )


def save(state: dict[str, Any], folder: str | PathLike[str]) -> None:
    def explain(error: Exception) -> Error:
        return WriteError(f"cannot save a checkpoint in {folder}: {cause(error)}")

    is_url = "://" in str(folder)  # those are fsspec's
    try:
        if is_url:
            dcp.save(state, checkpoint_id=folder)
        else:
            dcp.save(state, storage_writer=Writer(Path(folder)))
    except dcp.CheckpointException as failure:
        if not is_url and not dist.get_rank():
            sweep(Path(folder))
        dist.barrier()  # once a rank exits, torchrun ends rank 0
        raise first_failure(failure, explain) from None


def load(state: dict[str, Any], folder: str | PathLike[str]) -> None:
    try:
        dcp.load(state, storage_reader=Reader(folder))
    except dcp.CheckpointException as failure:
        raise first_failure(failure, lambda error: unreadable(folder, error)) from None
