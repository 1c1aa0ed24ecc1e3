"""Makes random CUDA programs of one or two sources, and smaller ones from a given one."""

import random
import re
from typing import NamedTuple

from generated.declarations import CORRECT, EARLIER, MISTAKEN, RARE_CALLS, SHARED_NAMES, WITH_CUB

EARLIER_KIND = "earlier code"
LIBRARY_HEADER = "#include <torch/extension.h>"
SCOPES = [
    "%s",
    "%s",
    "namespace n@ {\n%s\n}\nusing namespace n@;",
    "namespace {\n%s\n}",
    "inline namespace n@ {\n%s\n}",
]
KERNELS = [
    ("__global__ void k@(int *p)", "k@"),
    ("static __global__ void __launch_bounds__(64) k@(int *p)", "k@"),
    ("template <class P> __global__ void k@(P *p)", "«k@|k@<int>|(*k@<int>)»"),
    ("template <c10::Layout L> __global__ void k@(int *p)", "k@<c10::SPARSE>"),
]


class Part(NamedTuple):
    """One kind of declaration, with a kernel and a launcher that use it."""

    kind: str
    number: int
    source: int
    # The folder of the header that holds it, if it is not in the source itself.
    folder: str
    text: str


def with_choices(chance, text):
    return re.sub("«(.*?)»", lambda it: chance.choice(it[1].split("|")), text)


def earlier_code(seed):
    """A part that comes before the library's header in the first source. It has no launcher."""
    chance = random.Random(seed)
    return Part(EARLIER_KIND, 0, 0, "", with_choices(chance, chance.choice(EARLIER)))


def part(chance, kind, number, source):
    head, callee = chance.choice(KERNELS)
    text = (
        f"{kind.declared}\n"
        f"{head} {{ int r = *p; {{ {kind.device} }} *p = r; }}\n"
        f"«|static |inline »int run@(const torch::Tensor &t) {{\n"
        f"  int r = 0; {{ {kind.host} }}\n"
        f"  {callee}<<<@, «32|dim3(2, 4), 16»>>>(t.data_ptr<int>());\n"
        f"  return r;\n}}"
    )
    # The same name in two scopes would be ambiguous.
    is_global = kind.name in [it.name for it in SHARED_NAMES] or "tile" in text
    text = ("%s" if is_global else chance.choice(SCOPES)) % text
    text = with_choices(chance, text).replace("@", str(number)).replace("$", str(100 + number))
    return Part(kind.name, number, source, chance.choice(["", "", "", "own", "system"]), text)


def program(seed, has_cub=False):
    chance = random.Random(seed)
    sources = chance.choice([1, 1, 1, 1, 2])
    kinds = [(it, chance.randrange(sources)) for it in chance.sample(CORRECT, chance.randint(3, 7))]
    for kind in chance.sample(SHARED_NAMES, sources):
        kinds += [(kind, source) for source in range(sources)]
    if chance.random() < 0.2:
        kinds.append((chance.choice(MISTAKEN), chance.randrange(sources)))
    if chance.random() < 0.3:
        kinds.append((chance.choice(RARE_CALLS), chance.randrange(sources)))
    kinds += [(it, chance.randrange(sources)) for it in chance.sample(WITH_CUB, 2 * has_cub)]
    chance.shuffle(kinds)
    return [part(chance, kind, number, source) for number, (kind, source) in enumerate(kinds, 1)]


def files(parts):
    """Each file's text by its path. Source `n` defines the function `value_n`."""
    found = {}
    for source in sorted({it.source for it in parts}):
        own = [it for it in parts if it.source == source and it.kind != EARLIER_KIND]
        lines = [it.text for it in parts if it.source == source and it.kind == EARLIER_KIND]
        lines.append(LIBRARY_HEADER)
        with_cub = [it.number for it in own if "cub::" in it.text]
        if with_cub:
            # It comes before or after the library's header.
            lines.insert(len(lines) - with_cub[0] % 2, "#include <cub/cub.cuh>")
        for it in own:
            lines.append(f"#include <part{it.number}.cuh>" if it.folder else it.text)
            found.update({f"{it.folder}/part{it.number}.cuh": it.text + "\n"} if it.folder else {})
        calls = "".join(f"  r = r * 31 + run{it.number}(torch::Tensor());\n" for it in own)
        lines.append(
            f'extern "C" unsigned value_{source}() {{\n  unsigned r = 0;\n{calls}  return r;\n}}\n'
        )
        found[f"source{source}.cu"] = "\n".join(lines)
    return found


def shrink(parts, is_faulty):
    """Drops parts, and takes parts out of their headers, for as long as the fault remains."""
    for index in reversed(range(len(parts))):
        rest = parts[:index] + parts[index + 1 :]
        parts = rest if rest and is_faulty(rest) else parts
    inlined = [it._replace(folder="") for it in parts]
    return inlined if inlined != parts and is_faulty(inlined) else parts
