"""The kinds of declaration that programs are made of.

`«a|b»` is a choice, `@` is a part's own number, and `$` is a constant that differs between parts.
"""

from typing import NamedTuple


class Kind(NamedTuple):
    """`device` and `host` are statements that add to `r`, in a kernel and in its launcher."""

    name: str
    declared: str = ""
    device: str = ""
    host: str = ""


def both(name, declared, statements):
    return Kind(name, declared, statements, statements)


TRAIT = "template <int> struct T@ { static constexpr int n = 1; };\n"
SPECIAL = "template <> struct T@<%s> { static constexpr int n = $; };"

CORRECT = [
    both("enumerator", "enum A@ { R@, G@ };\n" + TRAIT + SPECIAL % "G@", "r += T@<«1|G@|0»>::n;"),
    both("converted constant", TRAIT + SPECIAL % "«c10::Eight{}|c10::Int<8>{}»", "r += T@<8>::n;"),
    both("size", TRAIT + SPECIAL % "sizeof(c10::«Wide|Base|Packed»)", "r += T@<«16|5»>::n;"),
    both("library's value", "", "r += «c10|torch»::ByValue<«0|1|8|16»>::n;"),
    both("complex number", "", "r += «norm|c10::norm»(c10::complex<int>{2});"),
    both(
        "namespace at two depths",
        "namespace g@ = «gpu|::gpu|c10::gpu|torch::gpu»;",
        "r += «g@|g@|gpu|c10::gpu»::level(1);",
    ),
    both(
        "library's type",
        "",
        "r += c10::«ByType<long>::n|ByType<short>::n|ByType<char>::n|ByType<int *>::n"
        "|ByType<c10::Half>::n|ByType<c10::Holder::Nested>::n|size_of<short>|size_of<int>»;",
    ),
    both(
        "library's conversion",
        "",
        "r += c10::«converted(1.f)|converted({1, 2})|converted(0, 1)|heir(1.f)|boxed<float>(1.f)»;",
    ),
    both(
        "own conversion",
        "struct C@ { BOTH C@(«float|c10::Half») {} };\n"
        "BOTH inline int f@(...) { return 1; }\nBOTH inline int f@(C@) { return $; }",
        "r += f@(«1.f|c10::Half(1)»);",
    ),
    both(
        "argument's namespace",
        "",
        "r += «found(T)|hidden(T)|c10::calls_found(T)|c10::found(T)|T + 1|(T == T)»;".replace(
            "T", "c10::inner::Token{}"
        ),
    ),
    both(
        "own argument's namespace",
        "namespace q@ { struct S {}; BOTH inline int found(S) { return $; } }",
        "r += c10::calls_found(q@::S{});",
    ),
    both(
        "using",
        "",
        "«using namespace c10; using namespace inner; using namespace deep;|using c10::chained;"
        "|using namespace torch::short_name;|namespace a = c10::inner; using a::deep::chained;»"
        " r += chained(«1|1L»);",
    ),
    both(
        "using at namespace scope",
        "namespace u@ { «using namespace torch::inner;|using c10::inner::versioned;» }\n"
        "namespace w@ = u@;",
        "r += «u@|w@»::versioned() + c10::through_local_using();",
    ),
    both("literal", "", 'using «namespace c10|c10::operator""_n»; r += 3_n;'),
    both("member", "", "r += c10::«Base|Derived»().«inherited()|shadowed()|later()|limit|WIDTH»;"),
    both(
        "own derived class",
        "struct D@ : c10::«Base|Derived» { BOTH int f() const; };\n"
        "BOTH inline int D@::f() const { return «inherited()|shadowed()|limit|WIDTH»; }",
        "r += D@().f() + sizeof(D@);",
    ),
    both("virtual", "", "c10::Square s; const c10::Shape &b = s; r += b.sides();"),
    both(
        "implicit call",
        "",
        "«for (int a : c10::Span()) r += a;|auto [a, b] = c10::Span(); r += a;»",
    ),
    both("deduction guide", "", "r += sizeof(c10::Guided(«'a'|1»));"),
    both("pass", 'static_assert(c10::pass «> 0|!= 1», "any");', "r += c10::pass;"),
    Kind(
        "operator trait",
        "template <class T> constexpr auto p@(int)\n"
        "-> decltype(std::declval<c10::Stream &>() << T(), 0) { return $; }\n"
        "template <class T> constexpr int p@(...) { return 1; }",
        "constexpr int a = p@<«c10::Kind|int»>(0); r += a;",
    ),
    Kind(
        "built-in variable",
        "template <class T> struct B@ { __device__ int f(int a = blockIdx.x) { return a + $; } };",
        "r += B@<int>().f();",
    ),
    Kind(
        "library's kernel",
        host="c10::«probe<<<1, 6>>>(&r)|plain_kernel<<<1, 7>>>()»; "
        "cudaMemcpyToSymbol((const void *)c10::probe_address(), &r, 0, 0, cudaMemcpyDefault);",
    ),
    Kind(
        "template that the library instantiates",
        "template <class T> __device__ T v@ = $;\ntemplate <class T> __global__ void e@(T) {}\n"
        "struct F@ { template <class T> int operator()(T a) {"
        " «cudaMemcpyToSymbol(v@<T>, &a, 4)|e@<<<1, 8>>>(a)»; return a; } };",
        host="r += torch::call(F@());",
    ),
    both("abstract class", "", "r += std::is_abstract_v<torch::«Abstract|Hook»>;"),
    Kind("library's device code", "", "r += c10::«table[r & 1]|device_only()»;"),
    Kind(
        "device variable",
        "«|static »«__device__|__constant__» int v@«(5)| = 5|{5}|| = c10::ByValue<8>::n|, other@»;",
        "r += v@;",
        "cudaMemcpyToSymbol(v@, &r, sizeof r);",
    ),
    Kind(
        "device variable of a class",
        "«struct V@ { int a; V@() {} }; __device__ V@ v@;|__device__ struct { int a; } v@;"
        "|__device__ c10::Empty v@;|__constant__ c10::Pair v@ = {$, 1};»",
        "r += v@.a;",
        "cudaMemcpyToSymbol(v@, &r, sizeof r);",
    ),
    Kind(
        "device variable template",
        "template <class T> __device__ T v@ = $;",
        "r += v@<int>;",
        "cudaMemcpyToSymbol(v@<int>, &r, sizeof r);",
    ),
    Kind("managed variable", "«|__device__ »__managed__ int v@ = $;", "r += v@;"),
    Kind("shared array", "«__shared__ int tile[8]|extern __shared__ int tile[]»;", "r += tile[r];"),
    Kind(
        "device function",
        "«static|inline|__forceinline__|static __noinline__» __device__"
        " «int|auto» d@(int a) { return a ^ $; }",
        "r += d@(r);",
    ),
    Kind(
        "explicit instantiation",
        "template <class T> __global__ void e@(T *p) { *p = $; }\n"
        "template <class T> void l@(«torch::Tensor &|c10::Pair &|int»)"
        " { e@<T><<<1, 1>>>(nullptr); }\n"
        "«template __global__ void e@<float>(float *);"
        "|inline void unused@() { e@<char><<<1, 1>>>(0); }»",
    ),
    Kind(
        "instantiated launcher",
        "template <class T> __global__ void e@(T *p) { *p = $; }\n"
        "template <class T> void l@(torch::Tensor &t) { e@<T><<<1, 1>>>(t.data_ptr<T>()); }\n"
        "template void l@<«float|c10::Half»>(torch::Tensor &);",
    ),
    Kind(
        "launch under a guard",
        "template <class T> __global__ void e@(T *p) { *p = $; }",
        host="\n#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= «800|800|1000»\n"
        "e@<<<1, 2>>>(&r);\n#endif\n",
    ),
    Kind(
        "launch in a lambda",
        "template <class T> __global__ void e@(T *p) { *p = $; }",
        host="auto f = [](«int|int|auto» a) { e@<<<a, 3>>>(&a); return a; };"
        " r += «f(1)|torch::call(f)»;",
    ),
    Kind(
        "device lambda",
        "template <class F> __global__ void e@(F f, int *p) { *p = f(); }",
        host="auto f = [=] «__device__|__host__ __device__» { return r + $; };"
        " e@<<<1, 4>>>(f, &r); r += c10::kind_of(f);",
    ),
    Kind(
        "host overload",
        host="r += «t.sum(1)|t.sum({1, 2})|scale(t, 1)|torch::scale(t, &r)|t.size()»;",
    ),
    Kind("host operator", host="c10::Stream s; r += s << c10::Kind::Int;"),
    Kind("library's state", host="torch::calls += 2; r += torch::count(); r += torch::calls;"),
    Kind(
        "class in a virtual function's parameter",
        "struct L@ : torch::Listener { int hear(...) override { return $; } };",
        host="r += «torch::Table().take(1)|sizeof(torch::Table)|std::is_abstract_v<L@>»;",
    ),
    Kind(
        "host override",
        "struct H@ : torch::Hook { int «run|other»() «override |»{ return $; } };",
        host="r += torch::run_hook(H@());",
    ),
    Kind(
        "function that the library passes on",
        "template <class T> __global__ void e@(T) {}\n"
        "template <class T> struct F@ { int operator()(T a) { e@<<<1, 9>>>(a); return a; } };",
        host="r += torch::bind(F@<int>());",
    ),
    Kind(
        "common function",
        host="«r += torch::empty(); torch::calls++; r += torch::empty();"
        "|r += torch::full() + torch::full(torch::empty) + torch::full(torch::count);"
        "|try { r += torch::zeros(1); torch::zeros(-2); } catch (torch::Scalar &e) { r += e.a; }"
        "|r += torch::view().run() + (typeid(torch::view()) == typeid(torch::Hook));»",
    ),
    Kind(
        "rare body that is not called",
        "«inline|template <class = int>» int never@() { return c10::Value(1).later(); }",
        host="r += «sizeof(c10::Leaf)|sizeof(c10::unbox())|noexcept(c10::unbox_into(r))"
        "|noexcept(c10::unbox())|std::is_nothrow_copy_constructible_v<c10::Value>"
        "|std::is_trivially_destructible_v<c10::Holds>|(false ? c10::unbox() : 1)»;",
    ),
]

# Each of these calls a body that the header cut disables at first.
RARE_CALLS = [
    Kind(
        "rare function",
        host="«r += c10::unbox()|r += c10::unbox_counted()|c10::unbox_into(r)|r += torch::ones()"
        "|r += c10::by_default()|r += c10::unbox_as<long>()"
        "|try { c10::refuse(r); } catch (int a) { r += a; }»;",
    ),
    Kind(
        "rare member",
        host="using c10::Value; «r += Value(1)|r += Value(1, 2).held|r += Value().later()"
        "|r += Value::count()|r += opened(Value())|r += Value(1) < Value(2)|delete new Value"
        "|Value a, b = a; r += b.held|c10::Guard{r}|c10::Holds{{r}}»;",
    ),
    Kind(
        "rare virtual function",
        "struct N@ : c10::«Node|Left|Leaf» { «|int rank() const override { return $; }» };",
        host="«N@|N@|c10::Leaf|c10::Left|c10::Typed<int>» a; const c10::Node *volatile p = &a;"
        " r += «p->rank()|torch::cat(*p)|c10::Typed<char>().rank()»;",
    ),
    Kind(
        "rare body at load",
        "«static|inline|thread_local» int v@ = «c10::unbox_counted()|c10::Value($)»;",
        host="r += v@;",
    ),
    Kind(
        "rare body's address",
        "«static|constexpr» int (*p@)() = «c10::unbox|c10::Value::count|torch::ones»;",
        host="r += «p@()|(p@ == c10::unbox)|(p@ != nullptr)»;",
    ),
]

# Each of these needs <cub/cub.cuh>.
WITH_CUB = [
    Kind(
        "CUB's block",
        device="using B = cub::«BlockReduce<int, 64>|WarpReduce<int>»; "
        "__shared__ typename B::TempStorage s; "
        "r += B(s).«Sum(r)|Reduce(r, [](int a, int b) { return a ^ b ^ $; })»;",
    ),
    Kind(
        "CUB's scan of an own class",
        "struct S@ { int a; };\nBOTH inline S@ operator+(S@ x, S@ y) { return {x.a + y.a + $}; }",
        "using B = cub::BlockScan<S@, 32>; __shared__ typename B::TempStorage s; S@ a{r}; "
        "B(s).InclusiveSum(a, a); r += a.a;",
    ),
    Kind(
        "CUB's launch",
        "struct F@ { «__device__|BOTH» int operator()(int a, int b) const { return a * b + $; } };",
        host="size_t n = 0; cub::«DeviceReduce::Sum(0, n, &r, &r, 1)"
        "|DeviceReduce::Reduce(0, n, &r, &r, 1, F@(), 0)"
        "|DeviceScan::InclusiveSum(0, n, &r, &r, 1)»;",
    ),
    both("CUB's constant", "", "r += cub::«Log2<64>::VALUE|PowerOfTwo<48>::VALUE»;"),
]

# Each of these has the same name in every file.
SHARED_NAMES = [
    Kind(
        "private kernel",
        "namespace { template <class T> «|static »__global__ void twin(T *p) { *p = $; } }",
        host="twin<<<1, 5>>>(&r);",
    ),
    Kind(
        "private class",
        "namespace { struct Twin { virtual int f() { return $; } }; }",
        host="Twin a, *volatile p = &a; r += p->f();",
    ),
    Kind(
        "private variable",
        "namespace { __device__ int state; }",
        "r += state;",
        "cudaMemcpyToSymbol(state, &r, 4);",
    ),
    Kind(
        "public function",
        "«|inline |static »__device__ int square(int a) { return a * a; }",
        "r += square(r);",
    ),
]

KERNEL = "namespace m@ { «template <class T = int> |»__global__ void k(int *p) {} }\n"
DEVICE = "«|inline |template <class T = int> »__device__ «int|auto» d@() { return 1; }\n"


def dead_or_live(name, declared, statement):
    """The mistake stands in a function that may never be called."""
    place = "«void|inline void|static void|template <class = int> void» never@(«|torch::Tensor»)"
    return [
        Kind(name, f"{declared}{place} {{ int r = 0; {statement} }}"),
        Kind(name, declared, host=statement),
    ]


MISTAKEN = [
    *dead_or_live("call without a launch", KERNEL, "m@::k(&r);"),
    *dead_or_live(
        "host calls device", DEVICE, "r += «d@()|c10::device_only()|threadIdx.x|__popc(r)»;"
    ),
    *dead_or_live(
        "launch of a host function",
        KERNEL + "template <class T> void k(T *, int) {}\n",
        "k<<<1, 1>>>(&r, 1);",
    ),
    *dead_or_live(
        "local in device memory",
        "",
        "«__constant__|__shared__|__device__» int a[4]; r += sizeof a;",
    ),
    *dead_or_live(
        "failing instance",
        'template <int N> __global__ void s@() { static_assert(N % 32 == 0, "warp"); }\n',
        "s@<48><<<1, 1>>>();",
    ),
    *dead_or_live(
        "unknown name", "", "r += «torch::cuont()|nothing|torch::Tensor().szie()|inherited()»;"
    ),
    Kind(
        "library calls device",
        "struct F@ { __device__ int operator()(int) const; };\n"
        "__device__ int F@::operator()(int) const { return 1; }",
        host="r += torch::call(F@());",
    ),
    Kind(
        "library calls inline device",
        "struct F@ { __device__ int operator()(int) { return 1; } };",
        host="r += torch::call(F@());",
    ),
    Kind(
        "library calls without a launch",
        "template <class T> __global__ void e@(T) {}\ntemplate __global__ void e@(int);",
        host="r += torch::call([](auto a) { e@(a); return a; });",
    ),
    Kind("device calls host", "", "r += «torch::count()|torch::Tensor().size()|torch::calls»;"),
    Kind(
        "assertion",
        '«#ifdef|#ifndef» __CUDA_ARCH__\nstatic_assert(c10::pass > 1000, "old");\n#endif',
    ),
    Kind("macro of one pass", "", "r += __CUDA_ARCH__;"),
    Kind("syntax", "template <class T> __global__ void s@(T *p) { *p = «(1 +* )|1 1|(1»; }"),
    Kind(
        "ambiguous name",
        "",
        "using namespace c10::inner::deep; using namespace c10; r += chained(1.f);",
    ),
    Kind("dynamic initialiser", "__device__ «torch::Scalar v@(1)|int v@ = torch::count()»;"),
    Kind("kernel's type", "__global__ «int s@() { return 1; }|void s@(int a, ...) {}»"),
]

# Each of these comes before the library's header. It may change the library, or break it.
EARLIER = [
    "«constexpr|static» int «lanes|limit|pass|calls|gpu|bits|a» = 3;",
    "«__host__ __device__ |»inline int «found|converted|chained|level|norm|scale»"
    "(«...|float|char») { return 90; }",
    "«struct|union» «Half|Pair|Opaque|Tensor|Token|thrust» { long a; };",
    "«typedef|typedef unsigned» long «Index|Eight|Scalar|size_t»;",
    "#include <utility>\nusing «namespace std|std::size_t|std::pair»;",
    "namespace own { «struct Shape {};|int level;|namespace thrust {}» }\nusing namespace own;",
    "namespace «c10|torch|c10::inner» { «struct Opaque {};|int other;|namespace thrust {}» }",
    "namespace c10 { __host__ __device__ inline int «chained(char)|converted(float)» "
    "{ return 91; } }",
    "namespace c10 { template <class> struct ByType; template <> struct ByType<«int|float»> { "
    "static constexpr int n = 92; }; }",
    "template <class T> __host__ __device__ int operator«+|<<»(T, «int|long») { return 93; }",
    "#define «limit 94|inherited shadowed|WIDTH LENGTH|count broken(|LANES 8»",
    "#pragma pack(«1|push, 2»)",
]
