"""Plans for JAX on eight host devices. The model is Llama, written again here on PyTorch's weights,
so a wrong name or order of dimensions shows."""

import runpy
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import small_models
from exported import plan_for

import shardwright.jax

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)


def norm(x, gain):
    return gain * x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def rotate(x):
    half = x.shape[-1] // 2
    angles = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-jnp.arange(half) / half)
    a, b, cos, sin = x[..., :half], x[..., half:], jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def layer(x, w):
    normed = norm(x, w["input_layernorm"])
    q, k, v = ((normed @ w[f"self_attn.{n}_proj"].T).reshape(*x.shape[:2], -1, 4) for n in "qkv")
    mixed = jax.nn.dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
    x += mixed.reshape(x.shape) @ w["self_attn.o_proj"].T
    normed = norm(x, w["post_attention_layernorm"])
    hidden = jax.nn.silu(normed @ w["mlp.gate_proj"].T) * (normed @ w["mlp.up_proj"].T)
    return x + hidden @ w["mlp.down_proj"].T


def llama(weights, ids, policies):
    x = weights["model.embed_tokens.weight"][ids]
    for name in ("model.layers.0", "model.layers.1"):
        own = {k[len(name) + 1 : -len(".weight")]: v for k, v in weights.items() if name in k}
        x = (jax.checkpoint(layer, policy=policies[name]) if name in policies else layer)(x, own)
    return norm(x, weights["model.norm.weight"]) @ weights["lm_head.weight"].T


@pytest.mark.parametrize(
    ("devices", "exporter", "recipe", "query_shard", "down_shard"),
    [
        (4, "module", "tp=4,sp=0,recompute=selective", (8, 32), (32, 12)),
        (8, "dynamo", "dp=2,tp=4,zero=1,sp=0,recompute=full", (8, 32), (32, 12)),
        (8, "module", "dp=4,tp=2,zero=3,sp=0", (4, 32), (8, 24)),
    ],
)
def test_outputs_and_gradients_equal_pytorchs(
    devices, exporter, recipe, query_shard, down_shard, tmp_path
):
    plan = plan_for("jax", devices, "llama", exporter, "mean_square", recipe)
    plan.export("jax", tmp_path / "plan.py")
    script = runpy.run_path(str(tmp_path / "plan.py"))
    shardings = shardwright.jax.shardings(plan, jax.devices()[:devices])
    model, inputs = small_models.build("llama"), small_models.batch()[0]
    wanted = model(**inputs)
    small_models.mean_square(wanted, None).backward()

    weights = {
        name: jax.device_put(value.detach().numpy(), shardings[name])
        for name, value in model.named_parameters()
    }
    ids = jax.device_put(inputs["input_ids"].numpy(), shardings["input_ids"])
    assert shardings.keys() == {*weights, "input_ids"}
    assert script["OPTIMIZER"].keys() == weights.keys()
    assert len(ids.addressable_shards[0].data) == small_models.BATCH // ids.sharding.mesh.shape.get(
        "dp", 1
    )
    for name, shard in (("self_attn.q_proj", query_shard), ("mlp.down_proj", down_shard)):
        assert weights[f"model.layers.1.{name}.weight"].addressable_shards[0].data.shape == shard
    assert len(script["CHECKPOINTS"]) == (2 if "recompute" in recipe else 0)

    def loss(weights, ids):
        logits = llama(weights, ids, script["CHECKPOINTS"])
        return (logits**2).mean() / 2, logits

    gradients, logits = jax.jit(jax.grad(loss, has_aux=True))(weights, ids)
    np.testing.assert_allclose(logits, wanted.logits.detach(), atol=1e-4)
    for name, parameter in model.named_parameters():
        state = jax.NamedSharding(ids.sharding.mesh, script["OPTIMIZER"][name])
        found = jax.device_put(gradients[name], state)
        np.testing.assert_allclose(found, parameter.grad, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("seed", range(6))
def test_jax_takes_every_spec_of_a_random_plan(seed):
    name = ("llama", "gpt2", "bert")[seed % 3]
    shardings = shardwright.jax.shardings(plan_for("jax", 8, name, "module", "mean_square", seed))
    weights = dict(small_models.build(name).named_parameters(remove_duplicate=False))
    del shardings["input_ids"]
    assert {id(weights[name]) for name in shardings} == set(map(id, weights.values()))
    for name, sharding in shardings.items():
        sharding.shard_shape(tuple(weights[name].shape))  # it raises unless they divide


def test_too_few_devices_are_an_error():
    plan = plan_for("jax", 4, "llama", "module", None, "dp=4")
    with pytest.raises(shardwright.InputError, match="is for 4 devices, but there are 2"):
        shardwright.jax.shardings(plan, jax.devices()[:2])


@dataclass(frozen=True)
class Device:
    """A stand-in for one of four in its node or slice."""

    id: int
    platform: str
    device_kind = "stand-in"
    core_on_chip = 0

    slice_index = process_index = property(lambda self: self.id // 4)
    coords = property(lambda self: (self.id % 2, self.id // 2 % 2, 0))


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_the_mesh_crosses_nodes_along_its_major_axis(platform, tmp_path):
    plan_for("jax", 8, "llama", "module", None, "dp=4,tp=2").export("jax", tmp_path / "plan.py")
    devices = [Device(number, platform) for number in (4, 0, 5, 1, 6, 2, 7, 3)]
    with pytest.raises(ValueError, match="multi-slice"):
        jax.make_mesh((2, 4), ("dp", "tp"), devices=[Device(number, "gpu") for number in range(8)])
    mesh = runpy.run_path(str(tmp_path / "plan.py"))["make_mesh"](devices)
    assert set(mesh.devices.flat) == set(devices) and mesh.axis_names == ("dp", "tp")
    assert [[d.slice_index for d in row] for row in mesh.devices] == [[0, 0]] * 2 + [[1, 1]] * 2
