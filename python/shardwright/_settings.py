"""Warnings for the settings of a transformers model that its export does not show.

Each has a topic. One that ends in ":SIZE>N" holds only beyond that size.
"""

import contextlib
import inspect
import re
from collections.abc import Collection, Iterator
from typing import Any

import transformers

from . import _quantised

# By setting: the kind of layer that it narrows.
WINDOWS = {"sliding_window": "sliding_attention", "attention_chunk_size": "chunked_attention"}
# Each gives the number of keys that a query of sparse attention picks, with any factor of it.
BUDGETS = {"index_topk": "", "indexer_budget": "", "index_topk_blocks": "index_block_size"}
# Often left in a configuration, and of no effect on a step.
HARMLESS = re.compile(
    r"_.*|.*_(ids?|index|version|fixed)|n_ctx|output_past|gradient_checkpointing|use_cache"
    r"|task_specific_params|pretraining_tp|initializer_.*|quantization_config|auto_map|ep_size"
    r"|is_decoder|is_\w+_config|transformers\.js_config"
)


def quantization(model: Any) -> dict[str, str]:
    """For a model that is read through ONNX."""
    sentence = (
        "The setting quantization_config was not read, so the model is estimated as unquantised, "
        "unless --weights gives a type."
    )
    return {_quantised.TOPIC: sentence} if _quantised.settings_of(model) else {}


def windows(config: Any, local_sizes: Collection[int]) -> Iterator[tuple[str, str]]:
    kinds = getattr(config, "layer_types", None)
    for setting, kind in WINDOWS.items():
        size = getattr(config, setting, None)
        is_used = kind in kinds if kinds else getattr(config, f"use_{setting}", True)
        if isinstance(size, int) and size > 0 and is_used and size not in local_sizes:
            yield (
                f"{setting}:sequence>{size}",
                f"The setting {setting}={size} is estimated as full attention. Take attention's "
                "time, and a server's cache, as too high for sequences longer than that.",
            )


def budgets(config: Any) -> Iterator[tuple[str, str]]:
    for setting, factor in BUDGETS.items():
        if isinstance(count := getattr(config, setting, None), int) and count > 0:
            keys = count * getattr(config, factor, 1)
            yield (
                f"{setting}:sequence>{keys}",
                f"The setting {setting}={count} is estimated as full attention under a mask, as "
                "transformers runs it. With a sparse kernel, take time and memory as too high.",
            )


def architecture(model: Any) -> Iterator[tuple[str, str]]:
    named = model.config.architectures or ()
    is_own = type(model).__module__.startswith("transformers.")
    if named and is_own and not any(hasattr(transformers, name) for name in named):
        yield (
            "architectures",
            f"The setting architectures names {named[0]}, which transformers lacks, so "
            f"{type(model).__name__} is planned. If they differ, give shardwright.plan the module.",
        )


def idle_towers(model: Any, has_images: bool = False) -> dict[str, str]:
    """For a model that is traced on tokens, and perhaps images."""
    parts = getattr(model.config, "sub_configs", {})
    kinds = "audio|video|speech" if has_images else "vision|audio|image|video|speech"
    towers = [
        name for name in parts if re.search(kinds, name) and getattr(model.config, name, None)
    ]
    if model.main_input_name != "input_ids" or not towers:
        return {}
    return {
        "towers": f"The model is planned without what {' and '.join(towers)} "
        "describes, so its memory and time are too low. To include that, give "
        "shardwright.plan the module and example_inputs."
    }


def words_in_code(parts: list[Any]) -> set[str]:
    words: set[str] = set()
    for module in {inspect.getmodule(base) for part in parts for base in type(part).__mro__}:
        with contextlib.suppress(OSError, TypeError):  # it has no source
            words.update(re.findall(r"\w+", inspect.getsource(module) if module else ""))
    return words


def unread(model: Any, configs: list[Any]) -> Iterator[tuple[str, str]]:
    """A configuration keeps any key, so one that no code names was not read."""
    known = words_in_code([*model.modules(), *configs, transformers.GenerationConfig()])
    names = {
        name
        for config in configs
        for name, value in vars(config).items()
        if value and not isinstance(value, str) and name not in known
        if not HARMLESS.fullmatch(name)
    }
    if names:
        yield (
            "unread",
            f"These settings were not read: {', '.join(sorted(names))}. The figures are those of "
            f"{type(model).__name__} without them; check their spelling, or remove them.",
        )


def warnings(model: Any, local_sizes: Collection[int] = ()) -> dict[str, str]:
    """Sentences, by topic. `local_sizes` are the windows and chunks that the export does show."""
    own = (getattr(part, "config", None) for part in model.modules())
    configs = list({id(c): c for c in own if isinstance(c, transformers.PreTrainedConfig)}.values())
    found = [
        pair for config in configs for pair in (*windows(config, local_sizes), *budgets(config))
    ]
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    return dict([*found, *architecture(base), *unread(model, configs)])
