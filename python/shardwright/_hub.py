"""hf:NAME, hf:NAME@REVISION, or a folder with a config.json, as the contents of a model's file.
One of PEFT has an adapter_config.json, which names the model that it adapts.

Only the configuration is fetched. Its export is cached, under a key that covers everything that
it depends on, and a cached one is read without importing PyTorch.
"""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import zlib
from pathlib import Path

from . import _library, _modules, _native, _peft, _rules
from ._errors import Error, InputError, MachineError, needs_extra
from ._files import replace
from ._modules import Purpose

PREFIX = "hf:"
CONFIG, ADAPTER = "config.json", "adapter_config.json"
LARGEST_FILE = 1 << 26
EXPORTERS = ("torch", "transformers", "onnxscript", "onnx")


def names_one(model: str) -> bool:
    files = (os.path.join(model, name) for name in (CONFIG, ADAPTER))
    return model.startswith(PREFIX) or any(map(os.path.isfile, files))


def short_name(model: str) -> str:
    if model.startswith(PREFIX):
        return model.removeprefix(PREFIX).partition("@")[0].rpartition("/")[2]
    return Path(model).absolute().name


def fetch(model: str, file: str) -> Path | None:
    """None if the model has no such file."""
    if not model.startswith(PREFIX):
        return Path(model, file) if Path(model, file).is_file() else None
    import huggingface_hub
    from huggingface_hub import errors

    name, has_revision, revision = model.removeprefix(PREFIX).partition("@")
    if has_revision and not revision:
        raise InputError("give a branch, a tag or a commit after the @")
    try:
        return Path(huggingface_hub.hf_hub_download(name, file, revision=revision or None))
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
        return None
    except Exception as error:  # the client's own, and those of its HTTP library
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise MachineError(
            f"cannot fetch its {file} ({cause}); check the name, or give a folder with that file"
        ) from error


def contents_of(file: Path) -> bytes:
    try:
        if file.stat().st_size <= LARGEST_FILE:
            return file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read its {file.name}: {error.strerror}") from None
    raise InputError(f"its {file.name} is larger than the limit of {LARGEST_FILE >> 20} MiB")


def base_of(adapter: Path) -> str:
    contents = contents_of(adapter)
    try:
        name = json.loads(contents)["base_model_name_or_path"]
        return str(name) if os.path.isdir(name) else PREFIX + name
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"its {ADAPTER} has no base_model_name_or_path that can be read") from None


def configurations(model: str) -> list[Path]:
    """The model's, and then any adapter's. A remote model with the first is not asked for more."""
    config = fetch(model, CONFIG)
    adapter = None if config and model.startswith(PREFIX) else fetch(model, ADAPTER)
    if adapter and not config:
        base = base_of(adapter)
        try:
            config = fetch(base, CONFIG)
        except Error as error:
            raise type(error)(f"it adapts {base}: {error}") from error.__cause__
    if not config:
        raise InputError(f"the model has no {CONFIG}")
    return [config, adapter] if adapter else [config]


def cache_entry(config: list[bytes], versions: list[str], purpose: Purpose) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "shardwright")
    sources = [path.read_bytes() for path in sorted(_native.PACKAGE.glob("_*.py"))]
    translated = _library.text("sw_ops", "*::*")
    facts = config, versions, sources, translated, purpose
    key = hashlib.sha256(repr(facts).encode()).hexdigest()
    return Path(os.environ.get("SHARDWRIGHT_CACHE") or usual, f"{key[:32]}.model")


def export(files: list[Path], versions: list[str], purpose: Purpose) -> bytes:
    entry = cache_entry([contents_of(file) for file in files], versions, purpose)
    with contextlib.suppress(OSError, zlib.error):  # absent or damaged
        if not _rules.RULES:  # a key cannot cover a function
            return zlib.decompress(entry.read_bytes())
    with _modules.unlogged():  # the libraries' notes to their own developers
        from . import _pretrained

        model = _pretrained.build(files[0])
    if files[1:]:
        with _pretrained.without_own_code():
            model = _peft.wrap(model, files[1])
    contents = _modules.convert(model, None, None, purpose)
    if files[1:] and purpose.train and _modules.is_onnx(contents):
        raise InputError(
            "it can be read only through ONNX, which does not say what is frozen; plan the model "
            "that it adapts, with --lora"
        )
    with contextlib.suppress(OSError, Error):  # the cache only saves time
        if not _rules.RULES:
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace(entry, zlib.compress(contents, 0))  # for the checksum
    return contents


def converted(model: str, purpose: Purpose) -> bytes:
    with needs_extra("torch", model), _modules.uncollected():
        versions = [importlib.metadata.version(package) for package in EXPORTERS]
        try:
            return export(configurations(model), versions, purpose)
        except Error as error:
            raise type(error)(f"{model}: {error}") from error.__cause__
