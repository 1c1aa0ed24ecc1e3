// Stands in for <ATen/core/ivalue.h>. The header cut disables its bodies, on the guess that nothing
// calls them. Each is reached in another way.
#pragma once

namespace c10 {
inline int unbox() { return 60; }
inline int unbox_counted() { static int calls = 61; return ++calls; }
inline void unbox_into(int &a) noexcept { a += 62; }
[[noreturn]] inline void refuse(int a) { throw a + 63; }
inline int by_default(int a = unbox()) { return a; }
template <class T> int unbox_as() { return unbox() + sizeof(T); }

struct Value {
  Value() = default;
  explicit Value(int a) : held(a + 64) {}
  Value(int, int);
  Value(const Value &other) : held(other.held + 65) {}
  operator int() const { return held; }
  int later() const;
  static int count() { return 66; }
  static void *operator new(decltype(sizeof 0) size) { return ::operator new(size); }
  friend int opened(const Value &a) { return a.held + 67; }
  int held = unbox();
};
inline Value::Value(int a, int b) : held(a + b + 68) {}
inline int Value::later() const { return held + 69; }
inline bool operator<(const Value &a, const Value &b) { return a.held > b.held; }

struct Guard {
  int &a;
  ~Guard() { a += 70; }
};
struct Holds { Guard guard; };
struct Node {
  virtual ~Node() {}
  virtual int rank() const { return 71; }
};
struct Tagged { virtual int tag() const { return 72; } };
struct Leaf : Node, Tagged { int tag() const override { return 73; } };
struct Left : virtual Node { int rank() const override { return 74; } };
template <class T> struct Typed : Node { int rank() const override { return Node::rank() + sizeof(T); } };
template <> struct Typed<char> { int rank() const { return 75; } };
}
