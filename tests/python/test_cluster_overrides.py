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


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (
            {"matrix_flops_16": 69.2e12},
            {
                "matrix_flops_8": 128e12,
                "matrix_flops_32": 34.6e12,
                "attention_flops_16": 57.2e12,
                "attention_flops_32": 5.72e12,
                "vector_flops": 33.5e12,
                "burst_gain": None,
                "attention_row_keys": 576,
            },
        ),
        (
            {"matrix_flops_16": 69.2e12, "attention_flops_16": 160e12, "matrix_flops_8": 0},
            {"attention_flops_16": 160e12, "attention_flops_32": 5.72e12, "matrix_flops_8": None},
        ),
        (
            {"matrix_flops_32": 69.2e12},
            {"attention_flops_32": 11.44e12, "attention_flops_16": 572e12},
        ),
        (
            {"attention_flops_16": 160e12, "matrix_flops_8": 1e15, "burst_gain": 0.5},
            {"attention_row_keys": None, "quantise_bytes": None, "burst_gain": 0.5},
        ),
        (
            {"levels": [{"count": 8, "bytes_per_s": 34.2e9, "latency_s": 57.7e-6}]},
            {
                "switch_sum_bytes_per_s": 24.7e9,
                "hop_latency_s": 32.6e-6,
                "ll_bytes_per_s": 16.7e9,
                "ll128_hop_latency_s": 20.6e-6,
            },
        ),
        (
            {"levels": [{"count": 8, "bytes_per_s": 1e9, "switch_sum_bytes_per_s": 2e11}]},
            {"switch_sum_bytes_per_s": 2e11, "hop_latency_s": 3.26e-6},
        ),
        ({"levels": [{"count": 8, "bytes_per_s": 1e5}]}, {"switch_sum_bytes_per_s": 1e5}),
        (
            {"levels": [{"count": 8, "topology": "torus", "links": 2}]},
            {"bytes_per_s": 171e9, "switch_sum_bytes_per_s": None},
        ),
    ],
)
def test_what_is_left_out_follows_and_what_is_given_stands(given, wanted, tmp_path):
    cluster = written_out(tmp_path, **given)
    assert {key: cluster.get(key) for key in wanted} == pytest.approx(wanted)
