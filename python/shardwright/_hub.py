"""hf:NAME, hf:NAME@REVISION, or a folder with a config.json, as the contents of a model's file.

Only the configuration is fetched. Its export is cached, under a key that covers everything that
it depends on, and a cached one is read without importing PyTorch.
"""

import contextlib
import hashlib
import importlib.metadata
import os
import zlib
from pathlib import Path

from . import _library, _modules, _native, _rules
from ._errors import Error, InputError, MachineError, needs_extra
from ._files import replace
from ._modules import Purpose

PREFIX = "hf:"
CONFIG = "config.json"
EXPORTERS = ("torch", "transformers", "onnxscript", "onnx")


def names_one(model: str) -> bool:
    return model.startswith(PREFIX) or os.path.isfile(os.path.join(model, CONFIG))


def short_name(model: str) -> str:
    if model.startswith(PREFIX):
        return model.removeprefix(PREFIX).partition("@")[0].rpartition("/")[2]
    return Path(model).absolute().name


def fetch_config(model: str) -> Path:
    import huggingface_hub
    from huggingface_hub import errors

    name, has_revision, revision = model.removeprefix(PREFIX).partition("@")
    if has_revision and not revision:
        raise InputError("give a branch, a tag or a commit after the @")
    try:
        return Path(huggingface_hub.hf_hub_download(name, CONFIG, revision=revision or None))
    except errors.RevisionNotFoundError:
        raise InputError(f"the model has no branch, tag or commit '{revision}'") from None
    except errors.GatedRepoError:
        advice = "accept its terms on Hugging Face, and run `hf auth login`"
        raise InputError(f"the model is gated; {advice}") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            "Hugging Face has no such model, or it is private; names are like "
            f"{PREFIX}openai-community/gpt2"
        ) from None
    except errors.RemoteEntryNotFoundError:
        raise InputError(f"the model has no {CONFIG}") from None
    except Exception as error:  # the client's own, and those of its HTTP library
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise MachineError(
            f"cannot fetch its {CONFIG} ({cause}); check the name, or give a folder with that file"
        ) from error


def cache_entry(config: bytes, versions: list[str], purpose: Purpose) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "shardwright")
    sources = [path.read_bytes() for path in sorted(_native.PACKAGE.glob("_*.py"))]
    translated = _library.text("sw_ops", "*::*")
    facts = config, versions, sources, translated, purpose
    key = hashlib.sha256(repr(facts).encode()).hexdigest()
    return Path(os.environ.get("SHARDWRIGHT_CACHE") or usual, f"{key[:32]}.model")


def export(config_file: Path, versions: list[str], purpose: Purpose) -> bytes:
    try:
        entry = cache_entry(config_file.read_bytes(), versions, purpose)
    except OSError as error:
        raise InputError(f"cannot read its {CONFIG}: {error.strerror}") from None
    with contextlib.suppress(OSError, zlib.error):  # absent or damaged
        if not _rules.RULES:  # a key cannot cover a function
            return zlib.decompress(entry.read_bytes())
    from . import _pretrained

    contents = _modules.convert(_pretrained.build(config_file), None, None, purpose)
    with contextlib.suppress(OSError, Error):  # the cache only saves time
        if not _rules.RULES:
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace(entry, zlib.compress(contents, 0))  # for the checksum
    return contents


def converted(model: str, purpose: Purpose) -> bytes:
    with needs_extra("torch", model), _modules.uncollected():
        versions = [importlib.metadata.version(package) for package in EXPORTERS]
        try:
            is_remote = model.startswith(PREFIX)
            config_file = fetch_config(model) if is_remote else Path(model, CONFIG)
            return export(config_file, versions, purpose)
        except Error as error:
            raise type(error)(f"{model}: {error}") from error.__cause__
