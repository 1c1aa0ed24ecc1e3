"""A source with no prelude means the same with its headers cut, and gets the same verdict.

The torch here is a miniature, so that a compile takes a second.
"""

import ctypes
import os
from pathlib import Path

import pytest

import ferrule
import stand_in
from reports import applied, fast_path, last_report
from support import launcher, need_package, need_tool, run, script, wheel_toolkit, write

HEADER = """#pragma once
#include <cstddef>
#define HAS_MODULES 1
#ifdef STRICT
inline int broken() { return absent; }
#endif
namespace c10 {
struct Device { int index = 1; };
template <int N> int twice() { return 2 * N; }
inline int never_reached() { return UNREACHED + sizeof "called again"; }
}
namespace at {
using namespace c10;
static int registered;
struct Tensor { Device device; };
struct Other {};
inline int rank(...) { return 1; }
inline int rank(Tensor) { return 2; }
inline int pick(int) { return 3; }
inline int pick(Other) { return 4; }
template <class> struct Caster { enum { value = 1 }; };
template <> struct Caster<Tensor> { enum { value = 2 }; };
struct Text { Text(int) {} };
struct Stream {};
inline int operator<<(Stream, const Text&) { return 5; }
struct Hook { virtual ~Hook() = default; virtual int run() { return 6; } };
struct Later : Hook { int run() { return 7; } };
inline int threads() { return 2; }
template <class F> int call(F f) { return f(1); }
struct Registrar { Registrar(int by) { registered += by; } };
constexpr int one = 1;
}
namespace torch { using namespace at; }
"""
FIRST = "#include <torch/extension.h>\n"


@pytest.fixture
def header(tmp_path, monkeypatch):
    root, describe = tmp_path / "torch", ferrule._host.describe
    path = write(root / "include/torch/extension.h", HEADER.replace("UNREACHED", "0"))
    (root / "lib").symlink_to(Path(need_package("torch").__file__).parent / "lib")

    def with_miniature(deps):
        host = describe(deps)
        return {**host, "torch": {**host["torch"], "root": str(root)}, "background_command": []}

    monkeypatch.setattr(ferrule._host, "describe", with_miniature)
    return path


def build(value, text=FIRST, file="main.cpp", **options):
    """Gives the value of the expression, and what the report says of the cut."""
    source = f'{text}\nextern "C" int value() {{ return {value}; }}\n'
    built = ferrule.build("tiny", write(Path(file).absolute(), source), deps="torch", **options)
    return ctypes.CDLL(built.path).value(), fast_path(built.report, "header_cut")


def refusal(*arguments, **options):
    with pytest.raises(ferrule.BuildError) as caught:
        build(*arguments, **options)
    return str(caught.value), fast_path(last_report("tiny"), "header_cut").partition(":")[0]


def add(header, text):
    write(header, f"{header.read_text()}{text}\n")


def test_what_is_not_reached_is_not_compiled(header, compiler):
    write(header, HEADER.replace("UNREACHED", "no_such_name"))
    add(header, "static const void number = 5; static int helper(const no_such_type a);")
    assert build("c10::twice<2>()") == (4, "applied")


def test_what_lookup_can_find_stays(header, compiler):
    values = [
        "HAS_MODULES",
        "rank(torch::Tensor())",
        "torch::Caster<at::Tensor>::value",
        "(at::Stream() << 1)",
        "static_cast<at::Hook&&>(at::Later()).run()",
    ]
    digits = " + ".join(f"{10**index} * {it}" for index, it in enumerate(values))
    assert build(digits) == (75221, "applied")


@pytest.mark.parametrize(
    "addition",
    [
        "static Registrar a(1);",
        "static Registrar a(one);",
        "struct A { void a() {} }; static Registrar a(threads() / 2);",
        "const Registrar a(one);",
        "namespace { Registrar a(one); }",
        "Registrar a(one);",
        "struct A { static Registrar a; }; Registrar A::a(one);",
        "[[gnu::constructor]] static void start() { registered++; }",
        "inline const int a = ++registered;",
        "static Registrar all[] = {1};",
        "static struct A { A() { registered++; } } a;",
        "struct A { static inline Registrar a{1}; };",
        "struct A { static Registrar a; }; inline Registrar A::a(one);",
        "__attribute__((constructor)) static void start() { registered++; }",
        'extern "C" { struct C { int a; }; } static C table[] = {{threads() * registered++}};',
        "template <class> struct A { static Registrar a; };\n"
        "template <class T> Registrar A<T>::a = 1;\ntemplate struct A<int>;",
    ],
)
def test_an_initialiser_that_nothing_names_still_runs(header, addition):
    add(header, f"namespace at {{ {addition} }}")
    assert build("at::registered") == (1, "applied")


@pytest.mark.parametrize(
    "variable",
    [
        "template <class> struct A { static inline int a = start(); };",
        "template <class> struct A { static inline int a = ++registered; };",
        "template <class> struct A { static inline Registrar a{1}; };",
        "struct R { R() { start(); } }; template <class> struct A { static inline R a; };",
        "template <class> struct A { static Registrar a; };\n"
        "template <class T> Registrar A<T>::a(one);",
    ],
)
def test_so_does_one_that_only_an_unused_function_instantiates(header, variable):
    start = "inline int start() { return ++registered; }"
    add(header, f"namespace at {{ {start} {variable} inline void unused() {{ &A<int>::a; }} }}")
    value, status = build("at::registered")
    assert (value, status) == (1, "fell_back: only the library's inline functions initialise `a`")


def test_a_public_function_of_the_headers_is_in_the_library(header):
    add(header, 'extern "C" int public_one() { return 8; }')
    built = ferrule.build("tiny", write(Path("main.cpp").absolute(), FIRST), deps="torch")
    assert "header_cut" in applied(built.report)["main.cpp"]
    assert ctypes.CDLL(built.path).public_one() == 8


def test_a_private_one_stays_private(header):
    add(header, "static int helper(); int helper() { return 1; }")
    sources = [write(Path(it).absolute(), FIRST) for it in ("a.cpp", "b.cpp")]
    assert fast_path(ferrule.build("tiny", sources, deps="torch").report, "header_cut") == "applied"


def test_a_name_in_an_openmp_clause_is_a_use(header):
    text = f"""{FIRST}int count() {{
          int sum = 0;
        #pragma omp parallel num_threads(at::threads()) reduction(+ : sum)
          sum++;
          return sum;
        }}"""
    assert build("count()", text, cflags="-fopenmp", ldflags="-fopenmp") == (2, "applied")


def test_harmless_code_may_come_first(header):
    text = f"#include <vector>\n#define OWN 3\nconstexpr int lanes = OWN;\n{FIRST}"
    assert build("lanes + rank(at::Tensor())", text) == (5, "applied")


@pytest.mark.parametrize(
    "first", ["constexpr int threads = 3;", "int rank(char) { return 0; }", "struct Later {};"]
)
def test_so_may_a_global_name_that_the_headers_find_only_in_their_namespaces(header, first):
    add(header, "namespace at { inline int (*count)() = threads; int two = at::rank(Tensor()); }")
    assert build("at::two", f"{first}\n{FIRST}") == (2, "applied")


@pytest.mark.parametrize(
    "first",
    [
        "namespace own { int threads, more; } using namespace own;",
        "#include <cstddef>\nnamespace standard = std;",
        "namespace own::at { int more; }",
        'int operator""_one(unsigned long long) { return 1; }',
        "#include <tuple>\ntemplate <class> struct Own;\n"
        "namespace std { template <class T> struct tuple_size<Own<T>> {}; }",
        'extern "C" {\n#include <stdlib.h>\n#include <emmintrin.h>\n}',
        "#include <sys/time.h>\nvoid tick(struct timeval *); template <class Device> void f();",
    ],
)
def test_so_may_what_other_libraries_headers_have(header, first):
    add(header, f"#include <immintrin.h>\n#include <tuple>\n{stand_in.padding(1 << 20)}")
    assert build("at::threads()", f"{first}\n{FIRST}") == (2, "applied")


@pytest.mark.parametrize(
    ("first", "addition"),
    [
        ("namespace own { int one; } using namespace own;", "int f() { using namespace at; one; }"),
        ("namespace own::at {} using namespace own;", "inline int f() { return at::one; }"),
        ("static union { int at; };", ""),
        ("enum class E { at }; using enum E;", ""),
        ("namespace own {} namespace at = own;", ""),
        (
            "namespace at { struct Own {}; void operator+(Own, Own); }",
            "void operator+(c10::Device, int); namespace at { inline void f(Device a) { a + 1; } }",
        ),
        ('void operator""_n(const char *);', 'int operator""_n(const char *);'),
        (
            "struct Own {}; void operator+(Own, int);",
            "struct S { template <class T> operator T(); }; inline int f(S a) { return a + 1; }",
        ),
        ('extern "C" {\n#include <c10/t.h>\n}', ""),
        ("int threads;", "namespace torch { inline int f() { return threads(); } }"),
        ("int one;", "namespace torch { inline int f() { return one; } }"),
        ("int pick;", "namespace other { inline int f() { return pick(at::Other()); } }"),
        ("int own;", "inline int own() { return 1; }"),
        ("int one;", "using at::one;"),
        ("struct one;", "using namespace at; namespace at { inline int f() { return ::one; } }"),
        ("struct one;", "namespace at { inline void f(union one *) {} }"),
        ("typedef struct Other *handle;", "namespace torch { inline void f(Other) {} }"),
        ("struct Own { struct Other *a; };", "namespace torch { inline void f(Other) {} }"),
        ("void sync(class Other &);", "namespace torch { inline void f(Other) {} }"),
        ("void take(class Other);", "namespace torch { inline void f(Other) {} }"),
        ("using Tag = struct Other;", "namespace torch { inline void f(Other) {} }"),
        ("template <class = class Other> void g();", "namespace torch { void f(Other); }"),
        ("#define kHalfType 0", "#define TYPE(name) struct k##name##Type {};\nTYPE(Half)"),
        ("int pair[2]; auto [two, one] = pair;", "namespace torch { int f(int = one); }"),
        ("#define kHalf 0.5f", "#define TYPE(name) struct k##name {};\nTYPE(Half)"),
    ],
)
def test_but_not_one_that_they_could_find_in_its_place(header, first, addition):
    add(header, addition)
    write(header.parent.parent / "c10/t.h", "template <class> void unused();")
    assert refusal("1", f"{first}\n{FIRST}")[1] == "fell_back"


def test_any_code_may_come_first_once_it_has_compiled_whole(header):
    text = f"#define N M\n{FIRST}"
    assert build("c10::twice<1>()", text)[1].startswith("fell_back: the macro `N`")
    assert build("c10::twice<2>()", text) == (4, "applied")
    assert build("c10::twice<3>()", text, cflags="-fwrapv")[1].startswith("fell_back")
    for number in "12":
        assert refusal(number, f"#define N 64\n{FIRST}")[1] == "fell_back"
    add(header, "inline int broken() { return absent; }")
    assert refusal("3", text)[1] == "fell_back"


def test_but_not_if_a_part_that_is_cut_may_instantiate_its_templates(header):
    add(header, "inline int unused() { return HOOK(int); }")
    start = "int n; template <class> struct A { static %s; };\n#define HOOK(T) A<T>::a\n" + FIRST
    for more in 0, 10:
        assert build(f"n + {more}", start % "inline int a = ++n")[0] == 1 + more
    start %= "const int a = 1"
    assert [build(it, start)[1] == "applied" for it in "12"] == [False, True]
    assert "after instantiation" in refusal("3", f"{start}template <> struct A<int> {{}};")[0]


def test_nor_if_it_was_edited_before_it_compiled(header, monkeypatch):
    source = Path("main.cpp").absolute()
    once = f"[ -e '{source}.old' ] || sed -i.old s/64/M/ '{source}'"
    edit = f'case " $* " in *" -dD "*) {once}; esac'
    monkeypatch.setenv("CXX", str(script(Path("cxx").absolute(), f'g++ "$@" || exit\n{edit}')))
    ferrule.build("tiny", write(source, f"#define N 64\n{FIRST}int a;"), deps="torch")
    assert refusal("1", f"#define N 64\n{FIRST}")[1] == "fell_back"


@pytest.mark.parametrize(
    ("first", "options"),
    [
        ("#define N 64", {}),
        ("", {"cflags": "-DN=64"}),
        ("", {"cflags": "-DSTRICT"}),
        ("struct Device {};", {}),
        ("namespace own { struct Device {}; } using namespace own;", {}),
        ("namespace own { struct Device {}; } using own::Device;", {}),
    ],
)
def test_what_breaks_a_part_that_is_not_reached_is_refused(header, first, options):
    assert refusal("1", f"{first}\n{FIRST}", **options)[1] == "fell_back"


@pytest.mark.parametrize(
    ("addition", "text", "options"),
    [
        ("inline void f() { throw 1; }", FIRST, {"cflags": "-fno-exceptions"}),
        ("", f'extern "C" {{\n{FIRST}}}', {}),
        (
            "inline int f() { return at::Caster<int>::value; }",
            f"{FIRST}template <> struct at::Caster<int> {{}};",
            {},
        ),
        (
            "inline int f() { return at::Caster<int *>::value; }",
            f"{FIRST}struct Own {{}}; template <class T> struct at::Caster<T *> : Own {{}};",
            {},
        ),
        (
            "inline int f() { return ::at::one; }",
            f"#include <cstddef>\nnamespace a {{\n{FIRST}}}",
            {},
        ),
        ("", f"{FIRST}#include <ATen/kernel.cuh>", {}),
        ("", f"{FIRST}#include <other/math.h>", {}),
        ("", f"{FIRST}struct {{ static_assert(true); void operator()() {{}} }};", {}),
        (
            "namespace at { struct L { int a; };\n"
            "void operator+=(Tensor, L); void operator+=(Tensor, Text); }",
            f"{FIRST}void f(at::Tensor a) {{ a += {{1}}; }}",
            {},
        ),
    ],
    ids=[
        "flag",
        "linkage",
        "late",
        "base",
        "namespace",
        "cuda",
        "other library",
        "no name",
        "braces",
    ],
)
def test_nor_is_any_other_mistake_hidden(header, addition, text, options):
    add(header, addition)
    for name in "ATen/kernel.cuh", "other/math.h":
        write(header.parent.parent / name, "inline int unused() { return threadIdx.x; }")
    assert refusal("1", text, **options)[1] != "applied"


@pytest.mark.parametrize(
    ("addition", "text", "value", "expected"),
    [
        (
            "struct Any { template <class T> operator T() const { return {}; } };",
            "",
            "at::rank(Any())",
            2,
        ),
        (
            "template <class> struct W {};\n"
            "struct P { P() = default; template <class T> P(const W<T>&) {} int a; char b; };",
            "struct D : P { char c; };",
            "sizeof(D)",
            8,
        ),
        (
            "",
            "#define ONE 1\n#pragma pack(push, ONE)\nstruct S { char a; int b; };",
            "sizeof(S) % 3",
            2,
        ),
        (
            "",
            "struct Own {};\ntemplate <> struct at::Caster<Own> { enum { value = 3 }; };",
            "at::Caster<Own>::value",
            3,
        ),
    ],
    ids=["conversion", "aggregate", "pragma", "specialisation"],
)
def test_corners_of_the_language(header, compiler, addition, text, value, expected):
    add(header, addition)
    found, status = build(value, f"{FIRST}{text}", cflags="-std=c++17")
    assert (found, status == "applied") == (expected, "#pragma" not in text)


def test_the_launcher_keeps_a_relative_path(header, compiler):
    write(Path("src/main.cpp"), f"{FIRST}const char* file = __FILE__;")
    run(launcher(), os.environ["CXX"], f"-I{header.parent.parent}", "-c", "src/main.cpp")
    assert "header_cut" in applied(last_report("main.cpp"))["main.cpp"]
    assert b"/src/main.cpp" not in Path("main.o").read_bytes()


def test_the_address_of_an_overloaded_function_is_refused(header):
    assert "pick" in refusal("[] { auto f = &at::pick; return f(1); }()")[0]


@pytest.mark.parametrize(
    ("value", "text", "word", "status"),
    [
        ("missing", FIRST, "missing", "applied"),
        ("at::missing()", FIRST, "missing", "applied"),
        ("again", FIRST, "again", "applied"),
        ("at::Tensor().missing", FIRST, "missing", "applied"),
        ("1", f"{FIRST}#error stop here", "stop here", "applied"),
        ("1", FIRST + 2 * "struct PyObject *PyInit_tiny() { return 0; }\n", "twice", "applied"),
        ("(1", FIRST, "is not closed", "applied"),
        ("never_reached()", FIRST, "never_reached", "fell_back"),
        ("at::threads(1)", FIRST, "too many arguments", "fell_back"),
    ],
)
def test_only_a_sure_mistake_is_reported_without_a_plain_compile(header, value, text, word, status):
    message, found = refusal(value, text)
    assert word in message and found == status


def test_warnings_are_those_of_a_plain_compile(header, compiler, capsys):
    text = f"{FIRST}#define SAME(a, b) (a == b)\n"
    text += "int f(int a) { if (SAME(a, 1)) return 1; return 0; }"
    assert build("f(1)", text, verbose=True)[0] == 1
    assert "warning: " not in capsys.readouterr().err
    assert build("1", cflags="-Werror")[1].startswith("skipped: the flags turn warnings into")


@pytest.mark.parametrize("first", ["", "#warning early\n"])
def test_a_message_has_the_column_of_an_indented_line(header, first):
    text = f"{first}{FIRST}int f() {{\n        return missing;\n}}"
    line = text.count("\n")
    assert f"main.cpp:{line}:16: error" in refusal("1", text)[0]
    assert f"main.cpp:{line}:16: error" in refusal("1", text, file='a"b/main.cpp')[0]
    assert "main.cpp:2:12: fatal error" in refusal("1", f"{FIRST}  #include <missing.h>")[0]


def test_an_edit_to_a_part_that_was_cut_is_seen(header):
    assert build("at::rank(1)") == (1, "applied")
    add(header, "namespace at { inline int rank(int) { return 9; } }")
    assert build("at::rank(1)") == (9, "applied")


def test_a_fallback_is_remembered_only_for_the_text_that_caused_it(header):
    # The name is in the code, so each new name compiles it again.
    text = f"\ntemplate <class T> void operator!(T);\n{FIRST}#ifdef TORCH_EXTENSION_NAME\n#endif"
    reason = "line 2 of `main.cpp` may change the library's headers"
    assert build("1", text) == (1, f"fell_back: {reason}")
    built = ferrule.build("other", Path("main.cpp").absolute(), deps="torch")
    assert fast_path(built.report, "header_cut").startswith("skipped: it fell back")
    assert build("2") == (2, "applied")


CUDA = {"file": "main.cu", "cuda_archs": "9.0"}


@pytest.mark.parametrize("first", [FIRST, f"#include <cub/util_type.cuh>\n{FIRST}"])
def test_a_kernel_that_a_template_of_the_library_launches_has_its_device_code(
    header, monkeypatch, first
):
    wheel_toolkit()
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    kernel = "template <class T> __global__ void k(T) {}"
    launch = "template <class T> int launch(T a) { k<<<1, 1>>>(a); return 1; }"
    caller = "int f() { return at::call([](auto a) { return launch(a); }); }"
    text = f"{first}{kernel}\n{launch}\n{caller}"
    assert build("2", text, **CUDA) == (2, "applied")
    # The launch is two templates away from the source, and the device's pass lacks the first.
    add(header, f"{kernel}\n{launch}\ntemplate <class T> int outer(T a) {{ return launch(a); }}")
    value, status = build("3", f"{first}int f() {{ return outer(1); }}", **CUDA)
    assert value == 3 and "has no device code" in status


COMPLEX = """namespace thrust {
template <class T> __host__ __device__ T norm(T a) { return a * a; }
}
namespace at {
template <class T> struct complex { T real; };
template <class T> __host__ __device__ T norm(complex<T> a) { return thrust::norm(a.real); }
using Number = complex<int>;
}"""


@pytest.mark.parametrize("name", ["complex<int>", "Number"])
def test_complex_numbers_are_computed_whether_or_not_they_are_named(header, monkeypatch, name):
    wheel_toolkit()
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    add(header, COMPLEX)
    kernel = f"__global__ void k(int *p) {{ *p = norm(at::{name}{{*p}}); }}"
    value, status = build(f"norm(at::{name}{{3}})", FIRST + kernel, **CUDA)
    assert value == 9 and (status == "applied") == (name != "Number")


def test_so_are_they_in_cpp(header):
    add(header, f"#define __host__\n#define __device__\n{COMPLEX}")
    assert build("norm(at::Number{3})") == (9, "applied")


@pytest.mark.parametrize(
    "code",
    [
        """__global__ void k(int *p) {
          __shared__ cub::BlockScan<int, 64>::TempStorage room;
          cub::BlockScan<int, 64>(room).InclusiveSum(*p, *p);
        }""",
        "int room() { return sizeof(cub::BlockScan<int, 64>::TempStorage); }",
        "void sum(int *p, size_t size) { cub::DeviceReduce::Sum(p, size, p, p, 9); }",
    ],
    ids=["device", "host", "launch"],
)
def test_cub_may_come_first(header, monkeypatch, code):
    wheel_toolkit()
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    cub = "#include <cub/block/block_scan.cuh>\n#include <cub/device/device_reduce.cuh>\n"
    assert build("1", cub + FIRST + code, **CUDA) == (1, "applied")


def test_thrust_may_run_an_algorithm_whose_constant_only_the_device_reaches(header, monkeypatch):
    wheel_toolkit()
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    thrust = "#include <thrust/execution_policy.h>\n#include <thrust/reduce.h>\n"
    code = "int sum(int *p) { return thrust::reduce(thrust::device, p, p + 9); }"
    assert build("1", FIRST + thrust + code, **CUDA) == (1, "applied")


def test_nvccs_host_compiler_may_be_anywhere(header, monkeypatch):
    wheel_toolkit()
    monkeypatch.setenv("CC", str(need_tool("cuda/bin/x86_64-conda-linux-gnu-gcc")))
    write(header, f"#include <string>\n{header.read_text()}")
    first = "#include <random>\n#include <sys/time.h>\n"
    assert build("1", first + FIRST, **CUDA) == (1, "applied")


def test_an_own_header_is_judged_although_its_path_is_like_a_compilers(header):
    own = write(Path("include/c++/torch/own.h").absolute(), "inline int bad() { return absent; }")
    text = f"#include <torch/own.h>\n{FIRST}"
    assert "absent" in refusal("1", text, include_dirs=[own.parents[1]])[0]


def test_a_kernel_is_cut_behind_code_that_has_compiled_whole(header, monkeypatch):
    wheel_toolkit()
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    text = f"__device__ float2 operator+(float2 a, float2) {{ return a; }}\n{FIRST}"
    text += "__global__ void k(float2 *p) { *p = p[1] + p[2]; }"
    assert build("1", text, **CUDA)[1].startswith("fell_back: line 1 ")
    assert build("at::threads()", text, **CUDA) == (2, "applied")


def test_nvcc_judges_an_instance_that_only_the_cpp_library_makes(header):
    wheel_toolkit()
    add(header, "#include <memory>")
    own = "template <class> struct F { __host__ __device__ F() { try {} catch (...) {} } };"
    text = f"{FIRST}{own}\nauto made = std::make_shared<F<int>>();"
    assert "exception handling" in refusal("1", text, **CUDA)[0]


def test_too_much_shared_memory_is_reported_without_a_plain_compile(header):
    wheel_toolkit()
    kernel = "__global__ void k(int* p) { __shared__ int a[99999]; a[*p] = 1; *p = a[p[1]]; }"
    message, status = refusal("1", FIRST + kernel, **CUDA)
    assert "too much shared data" in message and status == "applied"


def test_relocatable_device_code_keeps_a_public_function_of_the_headers(header):
    wheel_toolkit()
    add(header, "#ifdef __CUDACC__\n__device__ int next(int a) { return a + 1; }\n#endif")
    caller = "__device__ int next(int);\n__global__ void k(int* p) { *p = next(*p); }"
    sources = [write(Path("a.cu").absolute(), FIRST), write(Path("b.cu").absolute(), caller)]
    built = ferrule.build("tiny", sources, deps="torch", cuda_archs="9.0", cuda_flags="-rdc=true")
    assert fast_path(built.report, "header_cut") == "applied"


def test_nvtx_is_compiled_only_into_a_source_that_uses_it(header, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    nvtx = "#include <nvtx3/nvToolsExt.h>\n"
    add(header, nvtx)
    hook = "nvtxGlobals_v3.nvtxRangePop_impl_fnptr = [] { return 7; };"
    pop = 'extern "C" int pop() { hook(); return nvtxRangePop(); }'
    texts = {
        "idle.cu": FIRST,
        "sets.cu": f"{FIRST}void hook() {{ {hook} }}",
        "whole.cpp": f"{nvtx}void hook();\n{pop}",
    }
    sources = [write(Path(name).absolute(), text) for name, text in texts.items()]
    options = {"deps": "torch", "include_dirs": wheel_toolkit() / "include"}
    idle, built = (
        ferrule.build("idle", sources[0], **options),
        ferrule.build("all", sources, **options),
    )
    assert "header_cut" in applied(built.report)["sets.cu"]
    assert ctypes.CDLL(built.path).pop() == 7
    assert ["nvtxGlobals" in run("nm", it.path) for it in (idle, built)] == [False, True]
