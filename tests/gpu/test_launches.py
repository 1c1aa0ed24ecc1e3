"""Checks what the builds and launches of the `outcomes` fixture gave."""

import pytest

from gpu.compare import assert_close, assert_same_bits
from gpu.jobs import TRITON
from gpu.sources import UNORDERED
from reports import applied

pytestmark = pytest.mark.gpu


@pytest.fixture
def saved(outcomes):
    def saved(name, way, key):
        if (name, way) not in outcomes:
            what = "Triton" if name == TRITON else "ninja, which torch's loader needs,"
            pytest.skip(f"{what} is not installed; install it with pip")
        if key not in outcomes[name, way].saved:
            pytest.fail(f"{name}, {way}: the process ended before it had `{key}`", pytrace=False)
        return outcomes[name, way].saved[key]

    return saved


@pytest.fixture
def need_launches(pytestconfig):
    def need_launches():
        if pytestconfig.option.rehearse:
            pytest.skip("a rehearsal launches nothing; run without --rehearse, on a GPU")

    return need_launches


def test_every_process_ends_well(outcomes):
    failed = [f"{', '.join(job)}: {it.failure}" for job, it in outcomes.items() if it.failure]
    if failed:
        pytest.fail("\n\n".join(failed), pytrace=False)


def test_a_build_takes_its_fast_path(fast, saved):
    path = {"first": "header_cut", "edit": "cut_header", "prelude": "cuda_split"}[fast[1]]
    report = saved(*fast, "report")
    assert path in applied(report).get("kernels.cu", ()), report["sources"][0]["fast_paths"]


def test_a_build_is_a_fair_rival(rival, saved):
    name, way = rival
    if way == "plain":
        assert not applied(saved(*rival, "report"))
    # So it had the same inputs.
    assert_same_bits(saved(*rival, "want"), saved(name, "first", "want"))


def test_a_kernel_gives_torchs_result(build, saved, need_launches):
    got, want = saved(*build, "got"), saved(*build, "want")
    need_launches()
    assert_close(got, want)


def test_every_way_gives_the_same_result(rival, saved, need_launches):
    name, _ = rival
    first, other = saved(name, "first", "got"), saved(*rival, "got")
    need_launches()
    (assert_close if name in UNORDERED else assert_same_bits)(first, other)


def test_triton_builds_through_ferrule(saved):
    assert saved(TRITON, "ferrule", "is_ferrules") and not saved(TRITON, "own", "is_ferrules")


def test_a_triton_kernel_gives_torchs_result(saved, need_launches):
    got = saved(TRITON, "ferrule", "got")
    need_launches()
    assert_close(got, saved(TRITON, "ferrule", "want"))
    assert_same_bits(got, saved(TRITON, "own", "got"))
