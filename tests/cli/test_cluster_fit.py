"""`cluster --fit`, on measurements as nccl-tests and people write them."""

import json
from pathlib import Path

import pytest
from dump_harness import call

import actorflow

H100 = Path(__file__).parents[2] / "samples" / "clusters" / "h100.json"
SIZES = [1 << power for power in (25, 27, 29, 31)]
GIVEN = "--collective", "all-gather", "--ranks", 8


def cluster(**figures):
    described = json.loads(H100.read_text())
    described["host"] |= figures
    return described


TRUTH = cluster(link_bandwidth_gb_per_s=120)


def measured(collective, ranks=8, truth=TRUTH):
    return [(size, actorflow.collective_us(truth, collective, size, ranks)) for size in SIZES]


@pytest.fixture
def fit(tmp_path):
    def run(text, *flags, status=0):
        (path := tmp_path / "times").write_bytes(text.encode())
        return call("cluster", "--cluster", H100, "--fit", path, *flags, status=status)

    return run


def link_rate(finished):
    return json.loads(finished.stdout)["host"]["link_bandwidth_gb_per_s"]


def in_german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time_us,bytes", lambda size, us: f"{us},{size}"),
        ("bytes,time_ms", lambda size, us: f"{size},{us / 1e3}"),
        ("Run 7, all-gather\nSize (MiB)\tLatency [µs]", lambda size, us: f"{size >> 20}\t{us}"),
        (",sizeKiB,busbw (GB/s),seconds", lambda size, us: f"0,{size >> 10},99.5,{us / 1e6}"),
        ("size_mb,min_ns,avg_ns", lambda size, us: f"{size / 1e6},1,{us * 1e3}"),
        ("size,time\n(B),(ms)", lambda size, us: f'"{size:,}",{us / 1e3}'),
        ("Bytes;Time (us)", lambda size, us: f"{in_german(size)};{in_german(us)}"),
        ("| size | time |\n|---|---|", lambda size, us: f"| {size >> 20}M | {us / 1e3:.4f} ms |"),
        ("op,ranks,bytes,time_us,note", lambda size, us: f"mine,8.0,{size},{us},checked"),
        ("size,time\nKiB,ms", lambda size, us: f"{size >> 10},{us / 1e3}"),
        ("# OSU test\n# Size       Avg Latency(us)", lambda size, us: f"{size:<12} {us:12.2f}"),
        ("size,count,type,time,algbw,time,algbw", lambda size, us: f"{size},1,float,1,1,{us},1"),
    ],
)
def test_a_header_names_the_columns_and_their_units(fit, header, row):
    text = "\n".join([header, *(row(*pair) for pair in measured("all-gather"))])
    assert link_rate(fit(text, *GIVEN)) == pytest.approx(120, rel=0.01)


def test_a_table_may_hold_several_collectives_and_groups(fit):
    groups = [("AllGather", "all-gather", 8), ("alltoall", "all-to-all", 4)]
    rows = [
        f"{name},{ranks},{size},{us}" for name, kind, ranks in groups for size, us in measured(kind, ranks)
    ]
    finished = fit("\n".join(["collective,num_gpus,bytes,time_us", *rows]))
    assert link_rate(finished) == pytest.approx(120, rel=0.01)
    assert "all-gather on 8 ranks" in finished.stderr
    assert "all-to-all on 4 ranks" in finished.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bytes,time\n1024,5", "'time' needs a unit"),
        ("bytes,busbw\n1024,5", "'bytes,busbw' names no size and time"),
        ("x,y\n1024,5", "'x,y' names no size and time"),
        ("size_mb,time_us\n32,5", "may be 32000000 or 33554432 bytes"),
        ("size,time_us\n0.5,5", "not a whole number of bytes"),
        ("bytes,old_us,new_us\n1024,5,6", "'old_us' and 'new_us'"),
        ("bytes;time_us\n1024;1,406", "for decimals or for thousands"),
        ("bytes,time_us\n1,024,5", "it has 3 cells"),
        ("bytes,time_us\n1024,5\n2048", "the line '2048'"),
        ("1024,\n2048,6\n4096,7", "the line '1024,'"),
        (
            "collective,bytes,time_us\nbroadcast,1024,5",
            "times of broadcast, but the collective is given as all-gather",
        ),
    ],
)
def test_a_table_that_is_in_doubt_is_refused(fit, text, cause):
    assert cause in fit(text, *GIVEN, status=2).stderr


def nccl_log(collective, columns, ratio, errors=("0", "0"), ranks=8, name=None):
    lines = [f"# Collective test starting: {name}"] * bool(name)
    lines += [
        f"#  Rank {rank:2} Group  0 Pid 7 on host{rank // 8} device  {rank % 8} [0x07] GPU"
        for rank in range(ranks)
    ]
    for size, us in measured(collective, ranks):
        rate = size / us / 1e3
        halves = [f"{us:9.1f} {rate:7.2f} {rate * ratio:7.2f} {wrong:>6}" for wrong in errors]
        lines.append(f"{size:12} {size // 4:12}     float {columns} {' '.join(halves)}")
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("collective", "columns", "ratio", "options"),
    [
        ("all-reduce", "sum -1", 14 / 8, {}),
        ("all-reduce", "sum", 14 / 8, {"errors": ("2e-07", "2e-07")}),
        ("reduce-scatter", "sum -1", 7 / 8, {}),
        ("all-gather", "none -1", 7 / 8, {}),
        ("all-gather", "", 7 / 8, {"errors": ("0e+00", "0e+00")}),
        ("all-to-all", "none -1", 7 / 8, {"errors": ("0", "N/A")}),
        ("all-to-all", "none -1", 7 / 8, {"errors": ("N/A", "N/A"), "name": "alltoall_perf_mpi"}),
        ("broadcast", "none 0", 1, {"ranks": 32}),
        ("broadcast", "0", 1, {"ranks": 2}),
    ],
)
def test_a_log_shows_its_collective(fit, collective, columns, ratio, options):
    finished = fit(nccl_log(collective, columns, ratio, **options))
    assert f"{collective} on {options.get('ranks', 8)} ranks is off by 0." in finished.stderr


@pytest.mark.parametrize(
    ("columns", "ratio", "options", "cause"),
    [
        ("none -1", 7 / 8, {"errors": ("N/A", "N/A")}, "all-gather and all-to-all print the same"),
        ("none 0", 7 / 8, {}, "fit none that is modelled"),  # Gather.
        ("sum 0", 1, {"ranks": 2}, "fit none that is modelled"),  # Reduce.
        ("sum -1", 1, {"ranks": 2, "errors": ("0", "N/A")}, "fit none that is modelled"),  # Send and receive.
        ("sum -1", 1, {"name": "sendrecv_perf"}, "'sendrecv' is not one of"),
    ],
)
def test_a_log_of_another_or_an_unknown_collective_is_refused(fit, columns, ratio, options, cause):
    assert cause in fit(nccl_log("all-gather", columns, ratio, **options), status=2).stderr


def test_each_test_of_a_log_is_fitted_as_its_own_collective(fit):
    text = nccl_log("all-reduce", "sum -1", 14 / 8) + nccl_log("broadcast", "none 0", 1, ranks=4)
    finished = fit("".join(f"[1,0]<stdout>:{line}\n" for line in text.splitlines()))
    assert link_rate(finished) == pytest.approx(120, rel=0.01)
    assert "all-reduce on 8 ranks" in finished.stderr
    assert "broadcast on 4 ranks" in finished.stderr


def test_a_switch_sums_no_faster_than_the_links_feed_it():
    assert actorflow.collective_us(cluster(link_bandwidth_gb_per_s=10), "all-reduce", 10**9, 8) > 10**5


def test_a_switch_and_its_links_are_raised_together(fit):
    faster = cluster(link_bandwidth_gb_per_s=700, switch_bandwidth_gb_per_s=700)
    text = "\n".join(f"{size},{us}" for size, us in measured("all-reduce", truth=faster))
    host = json.loads(fit(text, "--collective", "all-reduce", "--ranks", 8).stdout)["host"]
    assert min(host["link_bandwidth_gb_per_s"], host["switch_bandwidth_gb_per_s"]) == pytest.approx(
        700, rel=0.03
    )
