"""Planning a folder runs none of its code, and does not offer to."""

import json

import pytest
from transformers.integrations import hub_kernels

import shardwright

SIZES = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "vocab_size": 31}
LLAMA = {"model_type": "llama", **SIZES}
CLASSES = ("AutoConfig", "AutoModel", "AutoModelForCausalLM")
OWN = {"auto_map": dict.fromkeys(CLASSES, "own.Own")}


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Plans a folder with these files, for a user who answers yes to everything."""
    asked, mark = [], tmp_path / "ran"
    monkeypatch.setenv("SHARDWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or "y")
    monkeypatch.setattr(hub_kernels, "get_kernel_hub", lambda name, **_: asked.append(name))
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules")
    )
    (tmp_path / "other").mkdir()
    for folder in (tmp_path, tmp_path / "other"):
        (folder / "own.py").write_text(f"open({str(mark)!r}, 'w').close()\n")

    def planned(**files):
        for name, contents in files.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(contents))
        return shardwright.plan(tmp_path, cluster="cpu:1", dim={"batch": 1, "sequence": 8})

    yield planned
    assert not mark.exists() and not asked


def test_a_known_model_is_built_from_the_librarys_classes_and_kernels(plan):
    config = LLAMA | OWN | {"attn_implementation": "someone/kernel"}
    assert plan(config=config).parameters == 2 * 31 * 16 + 4 * 16 * 16 + 3 * 16 * 8 + 3 * 16


def test_a_model_that_needs_its_own_code_is_refused(plan):
    with pytest.raises(shardwright.InputError, match="contains custom code"):
        plan(config={"model_type": "own"} | OWN)


def test_a_part_that_needs_its_own_code_is_refused(plan, tmp_path):
    decoder = {"model_type": "vit", "_name_or_path": str(tmp_path), **SIZES, **OWN}
    with pytest.raises(shardwright.InputError, match="own code, which is never run"):
        plan(config={"model_type": "encoder-decoder", "encoder": LLAMA, "decoder": decoder})


def test_an_adapter_loads_no_tokenizer(plan, tmp_path):
    adapter = {"peft_type": "PROMPT_TUNING", "task_type": "CAUSAL_LM", "num_virtual_tokens": 2}
    adapter |= {"prompt_tuning_init": "TEXT", "prompt_tuning_init_text": "a"}
    files = {
        "adapter_config": adapter | {"tokenizer_name_or_path": str(tmp_path / "other")},
        "other/tokenizer_config": {"auto_map": {"AutoTokenizer": ["own.Own", None]}},
    }
    assert plan(config=LLAMA, **files).parameters > 0


@pytest.mark.parametrize("name", ["config.json", "adapter_config.json"])
def test_a_configuration_has_a_limit(name, plan, tmp_path):
    with (tmp_path / name).open("w") as file:
        file.truncate(2**26 + 1)
    with pytest.raises(shardwright.InputError, match=f"{name} is larger than the limit of 64 MiB"):
        plan()
