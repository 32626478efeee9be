"""A figure that a cluster file changes takes along those that its preset derives from it."""

import json

import pytest
from command import MLP, plan_file, run

FORMAT = {"format": "shardwright-cluster", "version": 1, "preset": "h100:8"}


def cluster_file(folder, **keys):
    (folder / "cluster.json").write_text(json.dumps(FORMAT | keys))
    return folder / "cluster.json"


def written_out(folder, **keys):
    job = (MLP, "--search random --cluster", cluster_file(folder, **keys))
    cluster = plan_file(folder / "plan.json", *job)["cluster"]
    run("price", folder / "plan.json")
    return cluster | cluster["levels"][0]


def test_no_all_reduce_ends_before_its_tensor_has_left_a_device(tmp_path):
    slow = cluster_file(tmp_path, levels=[{"count": 8, "bytes_per_s": 20e9}])
    text = run("reshard 16384,32768 '_,_;sum=dp' _,_ --mesh dp=8 --dtype bf16 --cluster", slow)
    words = text.split()
    assert float(words[words.index("ms") - 1]) >= 1e3 * 2**30 / 20e9


LEVEL_KEYS = {"bytes_per_s", "latency_s", "switch_sum_bytes_per_s"}


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (
            {"matrix_flops_16": 0.1},
            {
                "matrix_flops_8": 0.1,
                "matrix_flops_32": 0.1,
                "attention_flops_16": 0.1,
                "attention_flops_32": 0.1,
                "vector_flops": 1,
                "burst_gain": 0,
                "attention_row_keys": 1,
            },
        ),
        (
            {"matrix_flops_16": 0.1, "attention_flops_16": 0.3, "matrix_flops_8": 0},
            {"attention_flops_16": 0.3, "attention_flops_32": 0.1, "matrix_flops_8": 0},
        ),
        ({"matrix_flops_32": 0.2}, {"attention_flops_32": 0.2, "attention_flops_16": 1}),
        (
            {"attention_flops_16": 0.3, "matrix_flops_8": 0.8, "burst_gain": 2.5},
            {"attention_row_keys": 0, "attention_stall": 0, "quantise_bytes": 0, "burst_gain": 2.5},
        ),
        (
            {"bytes_per_s": 0.1, "latency_s": 10},
            {
                "switch_sum_bytes_per_s": 0.1,
                "hop_latency_s": 10,
                "ll_bytes_per_s": 0.1,
                "ll128_hop_latency_s": 10,
            },
        ),
        (
            {"bytes_per_s": 0.01, "switch_sum_bytes_per_s": 0.8},
            {"switch_sum_bytes_per_s": 0.8, "hop_latency_s": 1},
        ),
    ],
)
def test_what_is_left_out_follows_and_what_is_given_stands(given, wanted, tmp_path):
    """Both are multiples of the preset's figures."""
    preset = written_out(tmp_path)
    keys = {key: preset[key] * times for key, times in given.items()}
    if LEVEL_KEYS >= set(keys):
        keys = {"levels": [{"count": 8} | keys]}
    cluster = written_out(tmp_path, **keys)
    assert {key: cluster.get(key, 0) / preset[key] for key in wanted} == pytest.approx(wanted)


def test_a_switchs_sums_keep_to_the_least_rate_and_a_torus_has_none(tmp_path):
    slowest = written_out(tmp_path, levels=[{"count": 8, "bytes_per_s": 1e5}])
    assert slowest["switch_sum_bytes_per_s"] == 1e5
    torus = written_out(tmp_path, levels=[{"count": 8, "topology": "torus", "links": 2}])
    assert torus["bytes_per_s"] == written_out(tmp_path)["bytes_per_s"] / 2
    assert "switch_sum_bytes_per_s" not in torus
