// Stands in for <torch/extension.h>. It has one of each kind of declaration that the cut has a
// rule for, and each gives another number if the wrong one is chosen.
#pragma once
#include <initializer_list>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <ATen/core/ivalue.h>
#ifdef __CUDACC__
#define BOTH __host__ __device__
#else
#define BOTH
#endif

namespace c10 {
enum Layout { DENSE, SPARSE };
enum class Kind { Float, Int };
template <int> struct ByValue { static constexpr int n = 1; };
template <> struct ByValue<SPARSE> { static constexpr int n = 2; };
template <int V> struct Int { constexpr operator int() const { return V; } };
using Eight = Int<8>;
template <> struct ByValue<Eight{}> { static constexpr int n = 3; };
struct Wide { char bytes[16]; };
template <> struct ByValue<sizeof(Wide)> { static constexpr int n = 4; };

struct Half {
  BOTH Half(float a) : bits(a) {}
  BOTH operator float() const { return bits; }
  short bits;
};
struct Holder { using type = long; struct Nested {}; };
using Index = short;
template <class> using Always = char;
template <class> struct ByType { static constexpr int n = 5; };
template <> struct ByType<Half> { static constexpr int n = 6; };
template <> struct ByType<Holder::type> { static constexpr int n = 7; };
template <> struct ByType<Holder::Nested> { static constexpr int n = 8; };
template <> struct ByType<Index> { static constexpr int n = 9; };
template <> struct ByType<Always<Wide>> { static constexpr int n = 10; };
template <class T> struct ByType<T *> { static constexpr int n = 11; };
template <class T> constexpr int size_of = 12;
template <> inline constexpr int size_of<Index> = 13;

struct FromFloat { BOTH FromFloat(float) {} };
struct Pair { int a, b; };
struct Opaque;
template <class T> struct Boxed { BOTH Boxed(T) {} };
BOTH inline int converted(...) { return 14; }
BOTH inline int converted(FromFloat) { return 15; }
BOTH inline int converted(Pair) { return 16; }
BOTH inline int converted(Opaque *, int) { return 17; }
template <class T> BOTH int boxed(...) { return 18; }
template <class T> BOTH int boxed(const Boxed<T> &) { return 19; }

namespace inner {
struct Token {
  friend BOTH int hidden(Token) { return 20; }
  friend BOTH bool operator==(Token, Token) { return true; }
};
BOTH inline int found(Token) { return 21; }
BOTH inline int operator+(Token, int) { return 22; }
inline namespace v2 { BOTH inline int versioned() { return 23; } }
namespace deep { BOTH inline int chained(int) { return 24; } }
}
namespace short_name = inner::deep;
template <class T> BOTH int found(T) { return 25; }
template <class T> BOTH int calls_found(T a) { return found(a); }
using inner::deep::chained;
BOTH inline int chained(long) { return 26; }
BOTH inline int through_local_using() { using namespace inner; using namespace deep; return chained('a'); }
constexpr int operator""_n(unsigned long long a) { return a + 27; }

struct Base {
  BOTH int inherited() const { return 28; }
  BOTH int shadowed() const { return 29; }
  BOTH int later() const;
  static constexpr int limit = 30;
  enum { WIDTH = 31 };
  char first = 1;
  union { int a; double b; };
};
BOTH inline int Base::later() const { return 32; }
BOTH inline int inherited() { return 33; }
struct Derived : Base { BOTH int shadowed() const { return 34; } };
struct Heir : FromFloat { using FromFloat::FromFloat; };
BOTH inline int heir(...) { return 35; }
BOTH inline int heir(Heir) { return 36; }
struct Shape { BOTH virtual int sides() const { return 37; } };
struct Square : Shape { BOTH int sides() const { return 38; } };
struct Span {
  int items[2] = {39, 40};
  BOTH const int *begin() const { return items; }
  BOTH const int *end() const { return items + 2; }
  template <int N> BOTH int get() const { return items[1 - N]; }
};
template <class T> struct Guided { T a; BOTH Guided(T a) : a(a) {} };
BOTH Guided(char) -> Guided<long>;
#pragma pack(push, 1)
struct Packed { char a; int b; };
#pragma pack(pop)
struct Empty { int a; Empty() {} };

struct Stream {};
struct Text { Text(Kind) {} };
inline int operator<<(Stream &, const Text &) { return 41; }
#ifdef __CUDACC__
__device__ constexpr int table[2] = {42, 43};
__device__ inline int device_only() { return 44; }
inline namespace v1 { template <class T> __global__ void probe(T *p) { *p = 54; } }
static inline void *probe_address() { return (void *)probe<char>; }
static __global__ void plain_kernel() {}
template <class F> int kind_of(F) {
  return __nv_is_extended_device_lambda_closure_type(F) + 2 * __nv_is_extended_host_device_lambda_closure_type(F);
}
#endif
#ifdef __CUDA_ARCH__
constexpr int pass = __CUDA_ARCH__;
#else
constexpr int pass = 45;
#endif
}

namespace thrust { template <class T> BOTH T norm(T a) { return a * a; } }
namespace gpu { BOTH inline int level(int) { return 55; } }
namespace c10 {
template <class T> struct complex { T real; };
template <class T> BOTH T norm(complex<T> a) { return thrust::norm(a.real) + 56; }
namespace gpu { BOTH inline int level(long) { return 57; } }
}

template <> struct std::tuple_size<c10::Span> { static constexpr int value = 2; };
template <std::size_t N> struct std::tuple_element<N, c10::Span> { using type = int; };

namespace torch {
using namespace c10;
static int calls = 46;
inline int count() { return ++calls; }
struct Scalar { Scalar(int a) : a(a) {} int a; };
struct List { List(std::initializer_list<int> all) : a(all.size()) {} int a; };
struct Tensor {
  int size() const { return 47; }
  int sum(Scalar by) const { return 48 + by.a; }
  int sum(List over) const { return 49 + over.a; }
  template <class T> T *data_ptr() const { return nullptr; }
};
inline int scale(const Tensor &, Scalar by) { return 50 + by.a; }
inline int scale(const Tensor &, ...) { return 51; }
template <class F> int call(F f) { return f(1); }
struct Hook { virtual ~Hook() = default; virtual int run() { return 52; } virtual int other() { return 53; } };
struct Abstract { virtual ~Abstract(); virtual int pure() = 0; };
struct Handle;
struct Table {
  virtual int take(const Handle &);
  virtual int take(...) { return 80; }
  virtual ~Table() = default;
};
struct Handle { Handle(int) {} };
inline int Table::take(const Handle &) { return 81; }
struct Entry;
struct Listener { virtual int hear(const Entry &) = 0; virtual int hear(...) = 0; int a = 82; };
struct Entry { Entry(int) {} };
inline int run_hook(Hook &&hook) { return hook.run() + hook.other(); }
struct Capsule { int a = 79; };
inline int conduit(Capsule by) { return by.a; }
template <class A> int define(int (*f)(A)) { return f({}); }
template <class F> int bind(F f) { return f(1) + define(conduit); }

// These have common names, so the smallest support object has their bodies.
inline int empty() { static int made = 76; return ++made + calls; }
inline int zeros(int a) { if (a < 0) throw Scalar(a); return a + 77; }
inline int ones() { return unbox() + 78; }
inline int full(int (*f)() = empty) { return f() + (f == empty); }
inline Hook &view() { static thread_local Hook hook; return hook; }
inline int cat(const Node &node) { return node.rank() + !!dynamic_cast<const Tagged *>(&node); }
}
