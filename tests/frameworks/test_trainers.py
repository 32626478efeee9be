"""The parsers and checks of Megatron-LM, torchtitan, DeepSpeed and Accelerate take what is
exported, and read the plan's degrees back from it. None trains here: they need a GPU."""

import gzip
import itertools
import json
import re
import runpy
import sys
import types
import typing
import warnings
from unittest import mock

import onnx
import pytest
import torch
import transformers
import typing_extensions
from installed import ROOT
from torch.distributed.pipelining.schedules import get_schedule_class

import shardwright

MODEL = ROOT / "examples/llama-3-8b.onnx.gz"
MIXTRAL = ROOT / "examples/mixtral-8x7b.onnx.gz"
BATCH, SEQUENCE, LAYERS = 32, 2048, 32


def export(target, recipe, folder, dtype="bf16", model=MODEL, **more):
    """Llama 3 8B, or the model, on 16 devices: the path, and the plan's file."""
    plan = shardwright.plan(
        model,
        cluster="h100:2x8",
        dim={"batch": BATCH, "sequence": SEQUENCE},
        dtype=dtype,
        train=True,
        for_=target,
        recipe=recipe,
        time_limit=0.01,  # of the search that the recipe is compared with
        **more,
    )
    plan.export(target, folder / "exported")
    plan.save(folder / "plan.json")
    return folder / "exported", json.loads((folder / "plan.json").read_text())


def first_layers(saved):
    """Of each chunk after the first, by the modules that the model's own metadata gives."""
    model = onnx.load_from_string(gzip.decompress(MODEL.read_bytes()))
    scopes = {n.name: " ".join(p.value for p in n.metadata_props) for n in model.graph.node}
    return [int(re.search(r"layers\.(\d+)", scopes[cut])[1]) for cut in saved["pipeline"]["cuts"]]


@pytest.fixture
def megatron(monkeypatch):
    """Its parser and checks, for a rank of a job on H100s."""
    monkeypatch.setattr(typing, "override", typing_extensions.override, raising=False)  # of 3.12
    with warnings.catch_warnings(action="ignore"):
        from megatron.training import arguments
    monkeypatch.setattr(arguments, "get_device_arch_version", lambda: 9)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))
    for name, value in {"WORLD_SIZE": 16, "RANK": 1}.items():
        monkeypatch.setenv(name, str(value))

    def parse(path):
        monkeypatch.delenv("CUDA_DEVICE_MAX_CONNECTIONS", raising=False)
        for line in path.with_name(f"{path.name}.env").read_text().split():
            monkeypatch.setenv(*line.split("="))
        model = "--hidden-size 4096 --num-attention-heads 32 --max-position-embeddings 8192"
        model += " --group-query-attention --num-query-groups 8 --disable-bias-linear"
        monkeypatch.setattr(sys, "argv", f"pretrain_gpt.py {model} {path.read_text()}".split())
        args = arguments.validate_args(arguments.parse_args())
        return args, arguments.core_transformer_config_from_args(args)

    return parse


def test_megatron_reads_a_pipeline(megatron, tmp_path):
    recipe = "dp=2,tp=4,pp=2,interleave=2,microbatch=2,zero=1,sp=1,recompute=full"
    path, saved = export("megatron", recipe, tmp_path)
    args, config = megatron(path)
    assert (args.data_parallel_size, config.tensor_model_parallel_size) == (2, 4)
    assert config.pipeline_model_parallel_size == config.virtual_pipeline_model_parallel_size == 2
    assert (args.global_batch_size, args.micro_batch_size, args.seq_length) == (BATCH, 2, SEQUENCE)
    assert args.use_distributed_optimizer and config.sequence_parallel and config.tp_comm_overlap
    assert (config.recompute_granularity, config.recompute_num_layers) == ("full", 1)
    assert config.bf16 and not args.accumulate_allreduce_grads_in_fp32
    by_rank = config.pipeline_model_parallel_layout.layout
    counts = [sum(part.name == "decoder" for part in by_rank[c % 2][c // 2]) for c in range(4)]
    assert list(itertools.accumulate(counts)) == [*first_layers(saved), LAYERS]


def test_megatron_reads_one_stage(megatron, tmp_path):
    recipe = "dp=2,tp=8,microbatch=1,zero=0,sp=0,recompute=none"
    args, config = megatron(export("megatron", recipe, tmp_path)[0])
    assert (args.data_parallel_size, config.num_layers, args.micro_batch_size) == (2, LAYERS, 1)
    assert not (args.use_distributed_optimizer or config.sequence_parallel)
    assert not (config.tp_comm_overlap or config.recompute_granularity)


def test_megatron_takes_more_devices_than_kv_heads(megatron, tmp_path):
    recipe = "tp=16,microbatch=1,sp=1,recompute=none"
    _, config = megatron(export("megatron", recipe, tmp_path)[0])
    assert (config.tensor_model_parallel_size, config.num_query_groups) == (16, 8)


def torchtitan(path):
    """The configurations check themselves as the script makes them."""
    from torchtitan.distributed import DistributedTopology, ParallelismContext

    script = runpy.run_path(str(path))
    ParallelismContext.from_config(
        script["parallelism"], DistributedTopology(world_size=16), dump_folder=""
    )
    return script["parallelism"], script["training"], type(script["activation_remat"]).__name__


def test_torchtitan_reads_a_pipeline(tmp_path):
    recipe = "dp=2,tp=4,pp=2,interleave=2,microbatch=2,zero=1,sp=1,recompute=selective"
    path, saved = export("torchtitan", recipe, tmp_path)
    parallelism, training, remat = torchtitan(path)
    assert (parallelism.data_parallel_shard_degree, parallelism.tensor_parallel_degree) == (2, 4)
    assert parallelism.pipeline_parallel_schedule == "Interleaved1F1B"
    assert parallelism.num_pp_microbatches == saved["microbatches"] == 8
    assert training.num_tokens_per_microbatch_per_dp_rank == 2 * SEQUENCE
    assert parallelism.enable_sequence_parallel and remat == "DefaultActivationRematConfig"
    parts = parallelism.pipeline_parallel_module_fqns_per_model_part
    layers = [f"layers.{i}" for i in range(LAYERS)]
    assert sum(parts, []) == ["tok_embeddings", *layers, "norm", "lm_head"]
    assert [part[0] for part in parts[1:]] == [layers[i] for i in first_layers(saved)]


@pytest.mark.parametrize("schedule", ["zero-bubble", "zero-bubble-v", "dualpipe-v"])
def test_torchtitans_schedule_has_the_plans_order(schedule, tmp_path):
    recipe = f"dp=2,tp=2,pp=4,interleave=2,microbatch=1,zero=1,sp=1,schedule={schedule}"
    path, saved = export("torchtitan", recipe, tmp_path)
    kind = get_schedule_class(torchtitan(path)[0].pipeline_parallel_schedule)
    stages = [mock.Mock(group_size=4, group_rank=0, num_stages=8, stage_index=i) for i in (0, 4)]
    with mock.patch.object(kind, "_prepare_schedule_with_comms"):
        order = kind(stages, saved["microbatches"]).pipeline_order
    passes = {"F": ["forward"], "I": ["backward"], "W": ["weight"], "B": ["backward", "weight"]}
    shardwright.load(tmp_path / "plan.json").export("torch-program", path)
    texts = path.read_text().split("actions = [")[1:]
    assert len(texts) == 8  # the plain stages, and then the fused ones
    for stage, text in zip([*range(4)] * 2, texts, strict=True):
        actions = [own for a in order[stage] if a for own in a.sub_actions or [a]]
        assert re.findall(r"\((?:last_)?([a-z]+)_\d+, (\d+), (\d+)\)", text) == [
            (name, str(own.stage_index), str(own.microbatch_index))
            for own in actions
            for name in passes[own.computation_type.value]
        ]
        assert len(re.findall(r"\[\(forward", text)) == sum(
            bool(a and a.sub_actions) for a in order[stage]
        )


def test_torchtitan_reads_fsdp(tmp_path):
    path, _ = export("torchtitan", "dp=16,microbatch=1,zero=3,recompute=full", tmp_path)
    parallelism, training, remat = torchtitan(path)
    assert parallelism.data_parallel_shard_degree == 16
    assert parallelism.fsdp_reshard_after_forward == "always"
    assert training.num_tokens_per_train_step == BATCH * SEQUENCE
    assert (training.mixed_precision_param, remat) == ("bfloat16", "FullActivationRematConfig")


def test_a_float32_plan_turns_tf32_on(tmp_path):
    path, _ = export("torchtitan", "dp=16,microbatch=1,zero=3,recompute=full", tmp_path, "f32")
    assert not torch.backends.cuda.matmul.allow_tf32
    try:
        torchtitan(path)
        assert torch.backends.cuda.matmul.allow_tf32
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def test_both_read_a_context_axis(megatron, tmp_path):
    recipe = "dp=2,cp=4,tp=2,microbatch=2,zero=1,sp=1,recompute=none"
    args, config = megatron(export("megatron", recipe, tmp_path)[0])
    assert (args.data_parallel_size, config.context_parallel_size) == (2, 4)
    assert config.cp_comm_type == "all_gather"
    assert (args.global_batch_size, args.micro_batch_size, args.seq_length) == (BATCH, 2, SEQUENCE)

    parallelism, training, _ = torchtitan(export("torchtitan", recipe, tmp_path)[0])
    assert (parallelism.data_parallel_shard_degree, parallelism.context_parallel_degree) == (2, 4)
    assert training.num_tokens_per_microbatch_per_dp_rank == 2 * SEQUENCE


def test_megatron_reads_a_ring(megatron, tmp_path):
    path, saved = export("megatron", "dp=2,cp=4,tp=2,microbatch=2,context=ring", tmp_path)
    assert sum("ring" in entry for entry in saved["operators"].values()) == LAYERS
    assert megatron(path)[1].cp_comm_type == "p2p"


@pytest.mark.parametrize(
    ("degrees", "ep", "etp", "stack"),
    [("dp=8,tp=2,ep=4", 4, 2, "dp(2)4,"), ("dp=4,cp=2,tp=2,ep=8,etp=1", 8, 1, "dp(2)2+cp+tp,")],
)
def test_megatron_reads_experts(degrees, ep, etp, stack, megatron, tmp_path):
    recipe = f"{degrees},microbatch=1,zero=1,recompute=full"
    path, saved = export("megatron", recipe, tmp_path, model=MIXTRAL)
    _, config = megatron(path)
    assert (config.expert_model_parallel_size, config.expert_tensor_parallel_size) == (ep, etp)
    assert config.num_moe_experts == 8 and config.sequence_parallel

    from megatron.core.parallel_state import RankGenerator

    ranks = RankGenerator(tp=etp, ep=ep, dp=2, pp=1, cp=1, order="tp-cp-ep-dp-pp")
    assert ranks.get_ranks("ep")[0] == list(range(0, 8, etp))  # the devices that `stack` names
    assert saved["tensors"]["model.layers.0.mlp.experts.down_proj"]["layout"].startswith(stack)


def test_torchtitan_reads_experts(tmp_path):
    recipe = "dp=8,tp=2,ep=8,etp=1,microbatch=1,zero=3,recompute=full"
    parallelism, training, _ = torchtitan(export("torchtitan", recipe, tmp_path, model=MIXTRAL)[0])
    assert (parallelism.expert_parallel_degree, parallelism.data_parallel_shard_degree) == (8, 8)
    assert parallelism.enable_sequence_parallel and training.disable_cuda_graphs


def test_torchtitan_reads_fp8(tmp_path):
    from torchtitan.models.common.linear import Linear
    from torchtitan.models.llama3.flavors import build_model_config

    recipe = "dp=16,microbatch=1,zero=3,recompute=full"
    path, saved = export("torchtitan", recipe, tmp_path, "fp8", MIXTRAL)
    parallelism, training, _ = torchtitan(path)
    linear, grouped = runpy.run_path(str(path))["converters"]
    model = build_model_config("debugmodel", parallelism=parallelism)
    names = [name for name, *_ in model.traverse(Linear.Config)]
    assert [name for name in names if not any(part in name for part in linear.fqns)] == ["lm_head"]
    assert grouped.pad_multiple == 128 and training.mixed_precision_param == "bfloat16"
    assert "Blackwell" in json.dumps(saved)


def test_megatron_splits_latent_attention_only_on_the_way_up(tmp_path):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "first_k_dense_replace": 1}
    transformers.DeepseekV3Config(**sizes, vocab_size=64).save_pretrained(tmp_path / "model")
    recipe = "dp=8,tp=2,ep=8,etp=1,microbatch=1,zero=0,recompute=full"
    path, saved = export("megatron", recipe, tmp_path, model=tmp_path / "model")
    for name, layout in {
        "self_attn.q_a_proj": "_,_",
        "self_attn.kv_a_proj_with_mqa": "_,_",
        "self_attn.q_b_proj": "tp,_",
        "mlp.gate": "_,_",
        "mlp.shared_experts.down_proj": "_,tp",
    }.items():
        assert saved["tensors"][f"model.layers.1.{name}.weight"]["layout"] == layout
    assert "--num-experts 256\n--expert-model-parallel-size 8" in path.read_text()


def test_megatron_reads_fp8(megatron, tmp_path):
    _, config = megatron(export("megatron", "dp=4,tp=4,microbatch=1", tmp_path, "fp8")[0])
    assert (config.fp8, config.fp8_recipe, config.bf16) == ("hybrid", "tensorwise", True)


def deepspeed(path):
    with warnings.catch_warnings(action="ignore"):
        from deepspeed.runtime.config import DeepSpeedConfig
    world = types.SimpleNamespace(get_data_parallel_world_size=lambda: 16)
    with mock.patch("deepspeed.comm.get_rank", return_value=0):
        return DeepSpeedConfig(str(path), world)  # which checks the batch against the world


@pytest.mark.parametrize(("zero", "dtype"), [(1, "bf16"), (2, "f16"), (3, "f32")])
def test_deepspeed_reads_its_file(zero, dtype, tmp_path):
    path, _ = export("deepspeed", f"dp=16,microbatch=1,zero={zero},recompute=full", tmp_path, dtype)
    config = deepspeed(path)
    assert (config.train_batch_size, config.gradient_accumulation_steps) == (BATCH, 2)
    assert config.zero_optimization_stage == zero
    assert config.bfloat16_config.enabled == (dtype == "bf16")
    assert config.float16_config.enabled == (dtype == "f16")
    assert config.grad_accum_dtype == {"bf16": "bf16", "f16": "fp16", "f32": None}[dtype]


def deepspeeds_wrapper(config, kind):
    """What its engine would put round an optimizer of that kind, if it takes it at all."""
    from deepspeed.runtime.engine import DeepSpeedEngine

    class Unstarted(DeepSpeedEngine):
        _config, global_rank, pipeline_parallelism = config, 1, False
        __init__ = __del__ = lambda self: None

    with mock.patch("deepspeed.comm.get_rank", return_value=1):
        return Unstarted()._do_optimizer_sanity_check(kind([torch.zeros(1)]))


@pytest.mark.parametrize(
    ("optimizer", "wrapper"), [("adamw", "bf16"), ("adamw-bf16", "zero_optimization")]
)
def test_deepspeeds_engine_takes_gradients_in_float32(optimizer, wrapper, tmp_path):
    """Its wrapper for bf16 always has master weights in float32."""
    recipe = "dp=16,microbatch=1,zero=0,recompute=full,gradients=f32"
    path, _ = export("deepspeed", recipe, tmp_path, optimizer=optimizer, lora="8")
    assert deepspeeds_wrapper(deepspeed(path), torch.optim.AdamW) == wrapper


def test_deepspeeds_engine_keeps_an_offloaded_sgd(tmp_path):
    config = deepspeed(
        export("deepspeed", SHARDED, tmp_path, optimizer="sgd", offload="optimizer")[0]
    )
    assert deepspeeds_wrapper(config, torch.optim.SGD) == "zero_optimization"
    assert not config.zero_force_ds_cpu_optimizer


def accelerate(path, monkeypatch):
    """What a process sees that `accelerate launch` starts with the file."""
    from accelerate import FullyShardedDataParallelPlugin
    from accelerate.commands import launch

    words = ["--config_file", str(path), "--main_process_ip", "localhost", "train.py"]
    args, _, _ = launch._validate_launch_command(launch.launch_command_parser().parse_args(words))
    with mock.patch("accelerate.utils.launch.is_port_in_use", return_value=False):
        environment = launch.prepare_multi_gpu_env(args)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return args, FullyShardedDataParallelPlugin()


def test_accelerate_reads_fsdp(monkeypatch, tmp_path):
    path, saved = export("accelerate", "dp=16,microbatch=1,zero=3,recompute=full", tmp_path)
    args, fsdp = accelerate(path, monkeypatch)
    assert (args.num_machines, args.nproc_per_node, args.mixed_precision) == (2, "8", "bf16")
    assert fsdp.fsdp_version == 2 and fsdp.reshard_after_forward and fsdp.activation_checkpointing
    assert "sync_each_batch" in " ".join(saved["figures"]["warnings"])


def test_accelerate_reads_shards_within_a_node(monkeypatch, tmp_path):
    from accelerate import ParallelismConfig

    sizes = {"batch": 16, "sequence": SEQUENCE}
    job = {"cluster": "h100:2x8", "dtype": "bf16", "train": True, "for_": "accelerate"}
    pin = {"lm_head.weight": "fsdp,_"}
    plan = shardwright.plan(MODEL, dim=sizes, mesh="dp=2,fsdp=8", pin=pin, **job)
    plan.export("accelerate", tmp_path / "exported")
    accelerate(tmp_path / "exported", monkeypatch)
    assert (ParallelismConfig().dp_replicate_size, ParallelismConfig().dp_shard_size) == (2, 8)


SHARDED = "dp=16,microbatch=1,zero=3,recompute=full"


@pytest.mark.parametrize("kind", ["optimizer", "parameters"])
def test_deepspeed_reads_what_is_offloaded(kind, tmp_path):
    path, _ = export("deepspeed", SHARDED, tmp_path, offload=kind, optimizer="adamw-bf16")
    config = deepspeed(path)
    assert config.zero_config.offload_optimizer.device == "cpu"
    assert (config.zero_config.offload_param is not None) == (kind == "parameters")
    assert config.bfloat16_config.bf16_optimizer_states


def test_accelerate_reads_what_is_offloaded(monkeypatch, tmp_path):
    path, _ = export("accelerate", SHARDED, tmp_path, offload="parameters,activations")
    _, fsdp = accelerate(path, monkeypatch)
    assert isinstance(fsdp.cpu_offload, torch.distributed.fsdp.CPUOffloadPolicy)
    assert fsdp.activation_checkpointing_offload


@pytest.mark.parametrize("target", ["deepspeed", "accelerate"])
def test_peft_and_transformers_read_the_settings_beside_the_file(target, tmp_path):
    import peft

    job = {"lora": "8:q_proj,down_proj", "weights": "nf4", "optimizer": "adamw-8bit"}
    path, saved = export(target, SHARDED, tmp_path, **job)
    settings = json.loads(path.with_suffix(".finetune.json").read_text())
    config = transformers.AutoConfig.from_pretrained(ROOT / "examples/configs/llama-3.1-8b")
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
        model = peft.get_peft_model(model, peft.LoraConfig(**settings["lora"]))
    assert model.get_nb_trainable_parameters()[0] == saved["figures"]["trainable_parameters"]
    quantization = transformers.BitsAndBytesConfig(**settings["quantization"])
    assert quantization.quantization_method() == "nf4"
    assert quantization.bnb_4bit_quant_storage == torch.bfloat16
    assert "8bit" in transformers.training_args.OptimizerNames(settings["training"]["optim"])
