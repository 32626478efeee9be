"""`serve` for an engine: its memory, its search, its traces and what it exports."""

import csv
import datetime
import json
import os
import subprocess

import pytest
from command import EXAMPLES, figures, refused, run
from evaluate_tool import ROOT

SMALL, LARGE, MIXTRAL = (
    EXAMPLES / f"{name}.onnx.gz" for name in ("llama-3-8b", "llama-3-70b", "mixtral-8x7b")
)
LENGTHS = "--dim sequence=2000 --generate 200"
LIMITS = "--ttft 1s --itl 25ms"
TRACE = EXAMPLES / "trace.csv"
ROWS = [
    (float(t), int(a), int(b)) for t, a, b in list(csv.reader(TRACE.read_text().splitlines()))[1:]
]


def serve(*flags, model=SMALL):
    return figures("serve", model, *flags)


@pytest.mark.parametrize("model", [SMALL, MIXTRAL])
@pytest.mark.parametrize("batch", [1, 32])
def test_a_batch_is_near_what_its_own_graph_gives(model, batch):
    """That is searched, fused and priced apart. It has NCCL's all-reduce and no host."""
    job = f"--cluster h200:1 --dim sequence=1000 --generate 2 --dim batch={batch}"
    graph, engine = serve(job, model=model), serve(job, "--for trtllm", model=model)
    assert engine["cache_bytes_per_token"] == graph["cache_bytes_per_token"] == 32 * 2 * 1024 * 2
    assert engine["weight_bytes"] == pytest.approx(graph["weight_bytes"], rel=1e-4)
    decoding = serve(job.replace("generate 2", "generate 400"), "--for trtllm", model=model)
    assert 0.7 < decoding["time_per_token_s"] / graph["time_per_token_s"] < 1.5


def test_narrow_types_and_a_tensor_degree_divide_the_memory():
    job = f"--cluster h100:2x8 {LENGTHS} --concurrency 4 --recipe"
    hidden, ends = 80 * 8192 * (2 * 8192 + 2 * 1024 + 3 * 28672), 2 * 2 * 128256 * 8192
    eight, sixteen = (serve(job, f"tp={tp} --dtype fp8", model=LARGE) for tp in (8, 16))
    assert eight["weight_bytes"] == pytest.approx((hidden * 8.125 / 8 + ends) / 8, rel=1e-3)
    assert eight["cache_bytes_per_token"] == 80 * 2 * 1024
    # Sixteen devices have no less of the cache each, since there are eight KV heads.
    each = sixteen["cache_bytes"] / sixteen["largest_batch"]
    assert each == pytest.approx(80 * 2 * 128 * 2200, rel=0.03)
    static = serve("--cluster h200:1 --dim sequence=8 --dtype fp8", model=LARGE)
    assert static["weight_bytes"] == pytest.approx(8 * eight["weight_bytes"], rel=1e-3)


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_no_hand_layout_serves_more_within_the_limits(engine):
    job = f"--cluster h100:4 {LENGTHS} --weights fp8 --for {engine}"
    best = serve(job, LIMITS, model=MIXTRAL)
    assert best["time_to_first_token_s"] <= 1 and best["time_per_token_s"] <= 0.025
    rates = [0]
    for recipe in "tp=1", "tp=2", "tp=4,ep=4", "dp=4,ep=4", "tp=2,pp=2":
        for concurrency in 16, 64, 128:
            own = serve(job, f"--recipe {recipe} --concurrency {concurrency}", model=MIXTRAL)
            if own["time_to_first_token_s"] <= 1 and own["time_per_token_s"] <= 0.025:
                rates.append(own["tokens_per_s"] / own["devices"])
    assert 0 < max(rates) <= 1.02 * best["tokens_per_s"] / best["devices"]


@pytest.mark.parametrize(
    ("engine", "gib", "tokens"),
    [("sglang", 16, 2048), ("sglang", 24, 4096), ("sglang", 64, 8192), ("vllm", 64, 2048)],
)
def test_a_step_has_the_engines_default_tokens_for_the_memory(engine, gib, tokens):
    job = f"--cluster h100:1 --memory {gib}GiB --weights fp8 --concurrency 1 --for {engine}"
    assert serve(job, LENGTHS)["pools"][0]["max_tokens"] == tokens


def test_vllm_gets_no_pipeline_in_a_pool_that_only_decodes():
    job = "--weights fp8 --dim sequence=4000 --generate 500 --itl 150ms --for vllm"
    pools = serve("--cluster l4:16", job, model=LARGE)["pools"]
    assert pools and all(pool["pp"] == 1 for pool in pools if pool["role"] == "decode")


def test_a_rate_gets_the_fewest_devices_and_their_price():
    job = f"{LENGTHS} --rate 30 {LIMITS} --price 2"
    found = serve(job, "--cluster h100:8")
    assert found["cost_per_million_tokens"] == pytest.approx(
        2 * found["devices"] / (30 * 201 * 3600) * 1e6
    )
    assert "The nearest is" in refused(
        "serve", SMALL, job, f"--cluster h100:{found['devices'] - 1}", status=1
    )
    stay = found["time_to_first_token_s"] + 200 * found["time_per_token_s"]
    assert found["batch"] == pytest.approx(30 * stay, rel=0.25)


def test_long_prompts_and_a_tight_limit_get_a_pool_of_their_own():
    found = serve("--cluster h100:8 --dim sequence=16000 --generate 500 --ttft 3s --itl 12ms")
    assert [pool["role"] for pool in found["pools"]] == ["prefill", "decode"]
    assert sum(p["replicas"] * p["tp"] * p["pp"] for p in found["pools"]) == found["devices"] <= 8


def test_a_prefix_and_drafts_help_by_about_their_share():
    job = "--cluster h100:1 --dim sequence=8000 --generate 200 --concurrency 1"
    plain, shared, drafted = (
        serve(job, flag) for flag in ("", "--prefix 6000", "--speculate 3:0.8")
    )
    # The prefix's own prefill is saved, but the host still reads its tokens.
    alone = serve(job.replace("8000", "6000"))["time_to_first_token_s"]
    assert 0.6 < (plain["time_to_first_token_s"] - shared["time_to_first_token_s"]) / alone < 1
    gain = 1 + 0.8 + 0.8**2 + 0.8**3
    assert 0.7 * gain < plain["time_per_token_s"] / drafted["time_per_token_s"] < gain


def test_only_an_engine_that_reserves_nothing_preempts():
    job = (
        "--cluster h100:1 --memory 20GiB --dim sequence=100 --generate 4000 --concurrency 64 --for"
    )
    assert "preemptions" in serve(job, "vllm")["warnings"][0]
    assert serve(job, "trtllm")["preemptions_per_request"] == 0


def test_the_seed_decides_a_random_load():
    first, again, other = (
        serve(f"--cluster h100:1 {LENGTHS} --rate 5 --seed {s}") for s in (1, 1, 2)
    )
    assert first == again != other


def table(header, row):
    return "\r\n".join([header, *(row(*own) for own in ROWS)]) + "\r\n"


def dated(seconds):
    return datetime.datetime(2024, 2, 29, 23, 59, 55) + datetime.timedelta(seconds=seconds)


def german(t, a, b):
    return f"{t:.2f};{a:_};{b};".replace(".", ",").replace("_", ".")


TRACES = {
    "excel": table(
        "\ufeffMy trace,,\r\n,,\r\nTime (s), Input Tokens ,Output Tokens",
        lambda t, a, b: f'{t},"{a:,}",{b}',
    )
    + ",,\r\n",
    "german": table("sep=;\r\ntime_s;input_tokens;output_tokens;", german),
    "unicode text": table(
        "id\toutput_tokens\tinput_tokens\ttime_ms",
        lambda t, a, b: f"é\t{b}.0\t{a}\t{round(1000 * t)}",
    ).encode("utf-16"),
    "azure": table(
        "TIMESTAMP,ContextTokens,GeneratedTokens", lambda t, a, b: f"{dated(t)},{a},{b}"
    ),
    "mooncake": table(
        "",
        lambda t, a, b: json.dumps(
            {"timestamp": 1000 * t, "input_length": a, "output_length": b, "hash_ids": [1]}
        ),
    ),
    "shuffled": "\n".join(
        ["time,prompt_tokens,completion_tokens", *(f"{t + 7},{a},{b}" for t, a, b in ROWS[::-1])]
    ),
}


@pytest.mark.parametrize("name", TRACES)
def test_a_trace_as_people_save_it_gives_what_the_clean_one_does(name, tmp_path):
    text = TRACES[name]
    (tmp_path / "trace").write_bytes(text if isinstance(text, bytes) else text.encode())
    found, wanted = (
        serve("--cluster h100:1 --trace", path) for path in (tmp_path / "trace", TRACE)
    )
    for key in "time_to_first_token_s", "time_per_token_p99_s", "tokens_per_s":
        assert found[key] == pytest.approx(wanted[key], rel=1e-4)
    assert sum(b for *_, b in ROWS) / wanted["tokens_per_s"] > ROWS[-1][0]


HEADER = "time_s,input_tokens,output_tokens\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEADER + "0,5,5\n01/02/2024 10:00,5,5", "row 3: the time '01/02/2024 10:00' is ambiguous"),
        (HEADER + '"1,250",5,5', "row 2: the time '1,250' is ambiguous"),
        (HEADER + "0,5.5,5", "row 2: input_tokens is '5.5'"),
        (HEADER + "0,5,", "row 2: output_tokens is ''"),
        (HEADER + "0,5,1,024,5", "row 2 has 5 fields"),
        (HEADER, "it has no requests"),
        (HEADER[:-1] + ',note\n0,5,5,a\n1,5,5,"b\n2,5,5,c', "row 3 opens a quote that is never"),
        ("a,b\n1,2", "it has no header"),
        ("input_tokens,prompt_tokens,output_tokens\n1,2,3", "two columns could be input_tokens"),
        ('{"input_tokens": 1}', "row 1 has no output_tokens"),
        ('{"input_tokens": 1, "output_tokens": 2}\n{', "row 2 is not valid JSON"),
    ],
)
def test_a_wrong_trace_is_named_with_its_row(text, words, tmp_path):
    (tmp_path / "trace").write_text(text)
    assert words in refused("serve", SMALL, "--cluster h100:1 --trace", tmp_path / "trace")


@pytest.mark.parametrize("start", [HEADER + "0,5,5", HEADER + '0,5,"', '{"input_tokens": ['])
def test_a_row_of_a_trace_has_a_limit(start, tmp_path):
    (tmp_path / "trace").write_text(start + "," * 17 * 2**20)
    message = refused("serve", SMALL, "--cluster h100:1 --trace", tmp_path / "trace")
    assert "is longer than the limit of 16 MiB" in message


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--itl 25", "with its unit"),
        ("--ttft 1e308min", "from 1e-9 to 1e9 seconds"),
        ("--itl 1e-320us", "from 1e-9 to 1e9 seconds"),
        ("--rate 1 --concurrency 2", "not both"),
        ("--rate 1 --dim batch=2", "makes its own batches"),
        ("--for torch", "vllm, sglang or trtllm"),
        ("--for vllm --mesh tp=8", "--recipe"),
        ("--recipe tp=3", "must divide the attention heads"),
        ("--recipe tp=8,zero=1", "no zero"),
        ("--recipe tp=8,dp=2", "the cluster has 8"),
        ("--recipe tp=2,ep=2", "needs a model with experts"),
        ("--prefix 2000", "shorter than the prompts"),
    ],
)
def test_flags_that_do_not_go_together_are_named(flags, words):
    assert words in refused("serve", SMALL, "--cluster h100:8", LENGTHS, flags)


def test_what_cannot_be_served_says_how_near_it_is():
    job = ("serve", LARGE, LENGTHS, "--cluster")
    assert "131 GiB of weights" in refused(*job, "h100:1 --for vllm", status=1)
    assert "The nearest is 1 replica of tp=8" in refused(*job, "h100:8 --itl 1ms", status=1)


def test_a_released_file_launches_its_engine_with_the_model_as_one_word(tmp_path):
    saved = ROOT / "tests/data/service-v1.json"
    run("export", saved, "--to vllm -o", tmp_path / "launch.sh")
    (tmp_path / "vllm").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "vllm").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    for pool in json.loads(saved.read_text())["pools"]:
        line = ["sh", tmp_path / "launch.sh", "my $(model)", pool["role"], "--port", "1"]
        words = subprocess.check_output(line, env=environment, text=True).splitlines()
        assert words[:2] == ["serve", "my $(model)"] and words[-2:] == ["--port", "1"]
        assert int(words[words.index("--tensor-parallel-size") + 1]) == pool["tp"]
        assert json.loads(words[words.index("--kv-transfer-config") + 1])["kv_role"]
    assert "serve again with --for sglang" in refused(
        "export", saved, "--to sglang -o", tmp_path / "x"
    )
    assert "serve -o" in refused(
        "export", ROOT / "tests/data/plan-v1.json", "--to vllm -o", tmp_path / "x"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_service_that_an_editor_has_saved_gives_the_same_page(encoding, tmp_path):
    saved, edited = ROOT / "tests/data/service-v1.json", tmp_path / "service.json"
    edited.write_text("\r\n" + saved.read_text(), encoding=encoding)
    page = "--to html -o /dev/stdout"
    assert run("export", edited, page) == run("export", saved, page)


def test_the_page_has_every_point_and_a_frontier_and_keeps_a_name_as_text(tmp_path):
    model = tmp_path / "<script>.onnx.gz"
    model.symlink_to(SMALL)
    run("serve", model, f"--cluster h100:2 {LENGTHS} {LIMITS} -o", tmp_path / "service.json")
    run("report", tmp_path / "service.json", "-o", tmp_path / "page.html")
    curves = json.loads((tmp_path / "service.json").read_text())["curves"]
    page = (tmp_path / "page.html").read_text()
    points = [point for curve in curves for point in curve["points"] if point[1] <= 1]
    frontier = {
        (p[2], p[3])
        for p in points
        if all(q[2:] == p[2:] or q[2] > p[2] or q[3] < p[3] for q in points)
    }
    assert {curve["layout"] for curve in curves} == {"tp=1", "tp=2", "pp=2"}
    assert page.count('r="2"') == sum(len(curve["points"]) for curve in curves)
    assert page.count('r="4"') == len(frontier) and "<script>" not in page
