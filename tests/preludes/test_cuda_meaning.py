"""Generated programs mean the same with the split as with plain nvcc. See generated/compare.py."""

import os
import random
from collections import Counter
from unittest import mock

import pytest

from generated import programs
from generated.compare import NO_PRELUDE
from generated.declarations import CORRECT, MISTAKEN, RARE_CALLS, SHARED_NAMES, WITH_CUB
from support import REPOSITORY, need_tool, run_python, wheel_toolkit

pytestmark = pytest.mark.slow

# The cut declines some forms of these. It must split every form of the others.
MAY_BE_DECLINED = "launch under a guard", "host operator"
# nvcc builds these, since the call is in a system header. The program then ends at that call.
ACCEPTED_BY_NVCC = "library calls device", "library calls inline device"
KERNELS = "own derived class", "library's kernel"
CALLBACKS = "template that the library instantiates", "library calls without a launch"
START = f"""
import pathlib, sys
sys.path.insert(0, {str(REPOSITORY / "tests")!r})
from generated.compare import *
from generated.programs import Part
"""


class Judge:
    """Compares programs in other processes, since this one may have the real torch."""

    def __init__(self, root, cuda, edits=False, **variables):
        self.root, self.variables = f"pathlib.Path({str(root)!r})", variables
        self.compare = "compare_edits" if edits else "compare"
        self.variables |= self.ask(f"set_up({self.root}, {cuda!r}, is_large={edits})")

    def ask(self, expression):
        with mock.patch.dict(os.environ, self.variables):
            return eval(run_python(f"{START}print(repr({expression}))"))

    def way_of(self, parts, flags=()):
        way, difference = self.ask(f"tuple({self.compare}({parts!r}, {flags!r}, {self.root}))")
        assert not difference, f"{difference}\n{programs.files(parts)}"
        return way


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    wheel_toolkit()
    return Judge(tmp_path_factory.mktemp("programs"), "13.2")


def forms(kind, count):
    chance = random.Random(kind.name)
    return [programs.part(chance, kind, number, 0) for number in range(1, count + 1)]


def in_both_sources(kinds):
    chance, pairs = random.Random(1), [(kind, source) for kind in kinds for source in (0, 1)]
    return [programs.part(chance, it, at, source) for at, (it, source) in enumerate(pairs, 1)]


@pytest.mark.parametrize("kind", CORRECT, ids=lambda it: it.name)
def test_correct_code_is_split_and_means_the_same(judge, kind):
    way = judge.way_of(forms(kind, 1 if kind.name == "shared array" else 12))
    assert way == "split" or (kind.name in MAY_BE_DECLINED and way.startswith("declined"))


@pytest.mark.parametrize("kind", MISTAKEN, ids=lambda it: it.name)
def test_a_mistake_gets_nvccs_verdict(judge, kind):
    # nvcc accepts some forms, such as those in a template that is never instantiated.
    wanted = "declined" if kind.name in ACCEPTED_BY_NVCC else "refused"
    assert any(judge.way_of([part]).startswith(wanted) for part in forms(kind, 8))


@pytest.mark.parametrize("flags", [[], ["-static-global-template-stub=false"]], ids=["new", "old"])
def test_private_names_stay_apart(judge, flags):
    shared = next(it for it in CORRECT if it.name == "shared array")
    assert judge.way_of(in_both_sources([*SHARED_NAMES[:3], shared]), flags) == "split"


@pytest.mark.parametrize("flags", [[], ["-static-global-template-stub=false"]], ids=["new", "old"])
def test_sources_share_the_stub_of_a_librarys_template_only_if_nvccs_do(judge, flags):
    own, librarys = (next(it for it in CORRECT if it.name == name) for name in KERNELS)
    assert (
        judge.way_of([*forms(own, 1), programs.part(random.Random(1), librarys, 2, 1)], flags)
        == "split"
    )


def test_a_template_in_the_users_system_header_may_be_instantiated_by_the_library(judge):
    correct, mistaken = (
        [part._replace(folder="system") for part in forms(kind, 4)]
        for kind in CORRECT + MISTAKEN
        if kind.name in CALLBACKS
    )
    assert judge.way_of(correct) == "split"
    assert judge.way_of(mistaken) == "refused"


def test_a_public_device_function_in_two_sources_is_refused(judge):
    kind = SHARED_NAMES[3]._replace(declared="__device__ int square(int a) { return a * a; }")
    assert judge.way_of(in_both_sources([kind])) == "refused"


def test_nvcc_12(tmp_path):
    judge = Judge(tmp_path, "12.4", CUDA_HOME=str(need_tool("cuda-12")))
    kinds = [it for it in CORRECT if it.name not in MAY_BE_DECLINED]
    others = [programs.part(random.Random(1), it, at, 0) for at, it in enumerate(kinds, 10)]
    assert judge.way_of(in_both_sources(SHARED_NAMES[:3]) + others) == "split"


def test_random_programs(judge, request):
    first, count = request.config.option.seed, request.config.option.programs
    outcomes = judge.ask(
        f"[tuple(judge(first, {judge.root})) for first in range({first}, {first + count})]"
    )
    assert "".join(difference for _, difference in outcomes) == ""
    assert Counter(way for way, _ in outcomes)["split"] > count / 2


def test_each_kind_means_the_same_with_no_prelude(judge):
    kinds = [it for it in CORRECT if it.name not in MAY_BE_DECLINED]
    for seed in range(3):
        parts = [programs.part(random.Random(seed), it, at, 0) for at, it in enumerate(kinds, 1)]
        assert judge.way_of(parts, [NO_PRELUDE]) == "split"
    ways = [judge.way_of(forms(kind, 2), [NO_PRELUDE]) for kind in MISTAKEN]
    assert ways.count("refused") > len(ways) / 2


@pytest.mark.parametrize("kind", RARE_CALLS, ids=lambda it: it.name)
def test_a_call_of_a_rare_body_means_the_same(judge, kind):
    assert judge.way_of(forms(kind, 12)) == "split"
    # One call that is noticed brings all the bodies back, and would hide one that is not.
    assert judge.way_of(forms(kind, 1), [NO_PRELUDE, "-O3"]) == "split"


def test_each_kind_means_the_same_in_an_edit_loop(tmp_path):
    wheel_toolkit()
    judge = Judge(tmp_path, "13.2", edits=True)
    kinds = [it for it in CORRECT if it.name not in MAY_BE_DECLINED]
    parts = [programs.part(random.Random(1), it, at, 0) for at, it in enumerate(kinds, 1)]
    assert judge.way_of(parts, ["-O3"]) == "cut header"


@pytest.mark.exhaustive
@pytest.mark.parametrize("flags", [[], [NO_PRELUDE]], ids=["prelude", "no prelude"])
def test_cub_means_the_same(judge, flags):
    parts = [programs.part(random.Random(1), it, at, 0) for at, it in enumerate(WITH_CUB, 2)]
    assert judge.way_of(parts, flags) == "split"


def test_a_fault_is_shrunk_to_the_parts_that_cause_it():
    parts = programs.program(1)
    causes = [it._replace(folder="") for it in (parts[0], parts[2])]
    numbers = {it.number for it in causes}
    assert programs.shrink(parts, lambda rest: numbers <= {it.number for it in rest}) == causes
