//! Each rule drops what is marked `GONE`, and each of its conditions keeps what is marked `KEPT`.

use bstr::ByteSlice;

use super::*;
use crate::cut::{generated, host_headers, inline_bodies};

/// `OTHER` starts the text of another library's header, and `OWN` goes back to this one's.
fn library(text: &str) -> Option<Library> {
    let text = format!("OWN{text}\n")
        .replace("OWN", "\n# 1 \"/lib/a.h\" 3\n")
        .replace("OTHER", "\n# 1 \"/std/a.h\" 3\n")
        .replace("DEVICE", "__attribute__((device))")
        .replace("KERNEL", "__attribute__((global))");
    Library::of(b"", text.as_bytes(), |file| file.starts_with("/lib"), false)
}

fn check(cases: &[(&str, &str)]) {
    for (headers, source) in cases {
        let text = library(headers).unwrap().cut_for(source.as_bytes()).unwrap();
        let counts = ["KEPT", "GONE"].map(|mark| text.find_iter(mark).count());
        assert_eq!(counts, [headers.matches("KEPT").count(), 0], "{source}: {}", text.as_bstr());
    }
}

#[test]
fn a_name_is_kept_whole_wherever_lookup_may_find_it() {
    check(&[
        ("namespace a { int f(KEPT); } namespace b { int f(GONE); }", "a::f(1)"),
        ("int f(int KEPT); int f(float KEPT); int g(GONE);", "f(1)"),
        ("int f(GONE); int g(KEPT);", "a.f(), auto h() const -> g"),
        ("enum { A = KEPT, B }; typedef int (*P)(KEPT);", "P p = B"),
        ("namespace a { int f(KEPT); } namespace b { using a::f; } namespace c = b;", "c::f(1)"),
        ("namespace a { inline namespace v { int f(KEPT); } } using namespace a;", "f(1)"),
        ("namespace a::b { int f(KEPT); }", "using namespace a; using namespace b; f(1)"),
        (
            "namespace a::b { int f(KEPT); } namespace c { int f(GONE); }
             DEVICE int g() { using namespace a; namespace d = b; using namespace d; f(1); }",
            "g()",
        ),
        ("namespace a { int g(KEPT); struct S { DEVICE int f(); }; } DEVICE int a::S::f() { g(); }
          using T = a::S;", "T().f()"),
        ("namespace a { struct S {}; int f(S KEPT); int operator+(S, S KEPT); } using T = a::S;", "f(T())"),
        ("namespace std { template <class> struct tuple_size { int KEPT; }; }", "auto [a] = b"),
        ("int operator\"\"_a(KEPT); int operator\"\" d(GONE); int operator\"\"s(KEPT);", "1_a 0xd \"\"s"),
    ]);
}

#[test]
fn a_spaced_bracket_opens_arguments_only_after_an_alias_template() {
    let aliases = "template <bool, class T> using when_t = T; template <class T> using size = T;";
    for parameters in [
        "class T, when_t < a<T> && b, int > = 0",
        "int size, when_t<size < 2, int> = 0",
        "int delta_t, when_t<delta_t < 2, int> = 0",
    ] {
        check(&[(&format!("{aliases} template <{parameters}> int f(GONE) {{}}"), "")]);
    }
}

#[test]
fn a_declaration_that_cannot_be_read_may_be_a_class_through_which_a_call_finds_a_function() {
    let headers = "namespace a { template <int N, bool = N<2> struct C {}; template <class T> int f(T KEPT); }
        using One = a::C<1>;";
    check(&[(headers, "f(One())")]);
}

#[test]
fn a_name_with_no_qualifier_is_sought_only_in_the_namespaces_that_the_source_opens() {
    let headers =
        |mark| format!("namespace a {{ int f(); struct S {{ int g(); }}; int b[{mark}]; }}");
    check(&[
        (&headers("GONE"), "int b = a::f();"),
        (&headers("KEPT"), "using namespace a; int c = *b;"),
        (&headers("KEPT"), "namespace a { int c = *b; }"),
        (&headers("KEPT"), "int a::S::g() { return *b; }"),
        (&format!("{} using namespace a;", headers("KEPT")), "int c = *b;"),
        (
            &format!("{} namespace t {{ using namespace a; }}", headers("KEPT")),
            "using namespace t; b",
        ),
    ]);
}

#[test]
fn an_inner_namespace_does_not_show_a_global_one_of_its_name() {
    let headers =
        |mark| format!("namespace b {{ int f({mark}); }} namespace a::b {{ int f(KEPT); }}");
    check(&[
        (&headers("GONE"), "a::b::f(1)"),
        (&headers("GONE"), "namespace a::b { int c = f(1); }"),
        (&headers("KEPT"), "a::b::f(1); return ::b::f(1)"),
        (&headers("KEPT"), "a::b::f(1) and ::b::f(1)"),
        (&headers("KEPT"), "struct S { mutable ::b::f c; a::b::f d; };"),
        (&headers("KEPT"), "namespace c = b; a::b::f(c::f(1))"),
        ("inline namespace v { namespace b { int f(KEPT); } }", "v::b::f(1)"),
    ]);
}

#[test]
fn a_kernel_template_goes_only_with_its_name() {
    let text = b"namespace a { struct S {}; struct T {}; template <class> __attribute__((global)) void k(S) {}
        template <class> __attribute__((global)) void k(T) {} template <class U> void f() { k<U>; } } using V = a::S;";
    let tokens = &Tokens::of(text).unwrap();
    let declarations = parser::declarations(tokens);
    let count = |drops_kernels, source: &str| {
        let Division { graph, owners, .. } =
            pieces::of(tokens, &declarations, Reader { front_end: None, drops_kernels }, &[]);
        let is_kept = graph.kept_for(source.as_bytes()).unwrap();
        declarations
            .iter()
            .filter(|it| it.is_template && is_kept[owners[it.tokens.start] as usize])
            .count()
    };
    assert_eq!([count(true, "V"), count(false, "V")], [0, 2]);
    assert_eq!([count(true, "a::k<int><<<1, 1>>>({})"), count(true, "k <<<1, 1>>>(V())")], [2, 2]);
}

#[test]
fn a_template_for_complex_numbers_is_disabled_if_thrust_computes_it() {
    let is_disabled = |parameter, body, disables_complex| {
        let text =
            format!("template <class T> __attribute__((device)) T f({parameter}) {{ {body}; }}");
        let result = host_bodies::remove(text.as_bytes(), |_, _| true, disables_complex).unwrap();
        !result.contains_str(body) && result.contains_str("static_assert(sizeof(T*) == 0")
    };
    assert!(is_disabled("complex<T> a", "thrust::f(a)", true));
    assert!(!is_disabled("complex<T> a", "thrust::f(a)", false));
    assert!(
        !is_disabled("complex<T> a", "g(a)", true) && !is_disabled("T a", "thrust::f(a)", true)
    );
}

#[test]
fn only_a_plain_call_seeks_its_arguments_namespaces() {
    let headers =
        |mark| format!("namespace a {{ struct S {{}}; int f(S {mark}); }} using T = a::S;");
    let used = |mark, body| format!("{} DEVICE int g(int f) {{ {body}; }}", headers(mark));
    check(&[
        (&used("GONE", "h(&f, T())"), "g(1)"),
        (&used("KEPT", "f(T())"), "g(1)"),
        (&used("KEPT", "f<int>(T())"), "g(1)"),
        (&headers("GONE"), "b::f(T())"),
    ]);
}

#[test]
fn an_operators_using_declaration_goes_with_the_operators_before_it() {
    let headers = |mark| {
        format!(
            "namespace a {{ struct S {{}}; int operator+(S&, S& {mark}); }} namespace b {{ using a::operator+; }}
             namespace c {{ using b::operator+; int f(); }}"
        )
    };
    for (mark, source, usings) in [("GONE", "c::f()", 0), ("KEPT", "c::f(), a::S", 2)] {
        check(&[(&headers(mark), source)]);
        let text = library(&headers(mark)).unwrap().cut_for(source.as_bytes()).unwrap();
        assert_eq!(text.find_iter("using").count(), usings, "{}", text.as_bstr());
    }
}

#[test]
fn an_operator_stays_if_a_using_declaration_shows_it_or_if_it_hides_another() {
    let hiding =
        "namespace a { struct S {}; struct T {}; int operator+(S&, S& KEPT); int operator+(T&, int GONE); }
        namespace b { using a::operator+; }";
    check(&[
        (
            "struct S {}; namespace a { int operator+(S, S KEPT); } namespace b { using a::operator+; }",
            "using namespace b; S() + S()",
        ),
        (hiding, "namespace a { int c = d + d; }"),
        (hiding, "namespace b { int c = d + d; }"),
    ]);
}

#[test]
fn an_unnamed_virtual_function_needs_no_definition_of_a_class_that_it_refers_to() {
    let case = |before: &str, member: &str, mark: &str, source: &str| {
        let headers = format!(
            "namespace a {{ {before} }} struct S {{ {member} }};
             namespace a {{ struct P {{ P(int {mark}); }}; }}"
        );
        check(&[(&headers, source)]);
        let text = library(&headers).unwrap().cut_for(source.as_bytes()).unwrap();
        assert_eq!(text.contains_str("struct P;"), before.contains("struct P;"), "{member}");
    };
    let refers = "virtual int f(const a::P& p, a::P*);";
    case("struct P;", refers, "GONE", "S s;");
    case("struct P;", refers, "KEPT", "S().f(1, 0)");
    case("struct P;", refers, "KEPT", "decltype(&S::f) p;");
    case("struct P;", refers, "KEPT", "S s; a::P p(1);");
    case("", refers, "KEPT", "S s;");
    case("struct P; inline namespace v { struct P; }", refers, "KEPT", "S s;");
    case("namespace b { struct P; } using b::P;", refers, "KEPT", "S s;");
    for member in [
        "virtual int f(a::P);",
        "virtual int f(const a::P& = 1);",
        "virtual a::P& f();",
        "virtual int f(a::P& p, int = sizeof(p));",
        "virtual int operator()(const a::P&);",
        "DEVICE virtual int f(a::P& p) { return sizeof(p); }",
        "virtual int f(const a::P&); DEVICE S() { f(1); }",
    ] {
        case("struct P;", member, "KEPT", "S s;");
    }
}

#[test]
fn a_members_definition_is_not_the_first_function_of_its_name_in_the_namespace() {
    let headers =
        "namespace a { struct S { void f(); }; void S::f() {} void f(S& KEPT); } using a::f;";
    check(&[(headers, "f(1)")]);
}

#[test]
fn a_declarator_uses_no_name_but_an_initialiser_does() {
    check(&[
        (
            "struct A { int GONE; }; enum class E { A }; struct B { int GONE; }; int f(int B);",
            "f(E())",
        ),
        ("constexpr int c = KEPT; constexpr int a(2 * c);", "a"),
    ]);
}

#[test]
fn a_specialisation_goes_only_with_a_class_that_it_must_match() {
    let start = "template <class...> struct T; struct S { using type = int; struct N {}; };
        enum E { VALUE }; using Alias = S; template <class> using Void = void;";
    let case = |arguments: &str, mark: &str, source: &str| {
        check(&[(
            &format!("{start} template <> struct T<{arguments}> {{ int {mark}; }};"),
            source,
        )]);
    };
    for arguments in ["S", "const S*", "T<S>", "S::N", "Alias", "int, E"] {
        case(arguments, "GONE", "T<>");
        case(arguments, "KEPT", "T<S, E>");
    }
    for arguments in ["VALUE", "S{}", "sizeof(S)", "S::type", "Void<S>", "S..."] {
        case(arguments, "KEPT", "T<>");
    }
    check(&[(&format!("{start} template <class S> struct T<S*> {{ int KEPT; }};"), "T<>")]);
}

#[test]
fn an_overload_goes_only_if_it_can_never_be_viable() {
    let start =
        "struct Plain {}; struct From { From(int); }; struct Strict { explicit Strict(int); };
        struct Heir : From { using From::From; }; enum E {}; struct FromE { FromE(E); };
        template <class T> struct Box { Box(T); }; int f(); template <class> int f();";
    let case = |declaration: &str, mark: &str, source: &str| {
        check(&[(&format!("{start} {};", declaration.replace('_', mark)), source)]);
    };
    for (declaration, keeping) in [
        ("int f(Plain _)", "f({})"),
        ("int f(const Strict& _)", "f(Strict(1))"),
        ("int f(From& _)", "From a; f(a)"),
        ("int f(Plain _)", "struct A { template <class T> operator T(); }; int a = f(A());"),
        ("int f(FromE _)", "f(E())"),
        ("template <class T> int f(const Box<T>& _)", "f<int>(1)"),
        ("template <int, class T> int f(const Box<T>& _)", "f<1, int>(1)"),
    ] {
        case(declaration, "GONE", "f(1)");
        case(declaration, "KEPT", keeping);
    }
    let any = "struct Any { template <class T> operator T(); }; int f(Plain _)";
    case(any, "GONE", "f(1)");
    case(any, "KEPT", "f(Any())");
    case(&any.replace("T()", "T*()"), "GONE", "f(Any())");
    for parameter in ["From _", "const Heir& _", "Plain* _", "Plain _ = {}", "Box<int> _"] {
        case(&format!("int f({parameter})"), "KEPT", "f(1)");
    }
    check(&[(
        "struct S {}; struct T {}; namespace a { int f(S KEPT); int f(T GONE); }",
        "a::f(1)",
    )]);
}

#[test]
fn a_host_function_that_is_not_named_goes_with_its_class() {
    let start = "struct S { S(int); }; namespace std { template <class T> concept c = true; }";
    let equality = |mark| format!("{start} bool operator==(S, S {mark});");
    check(&[
        (&equality("GONE"), "a == b"),
        (&equality("KEPT"), "decltype(a == b)"),
        (&equality("KEPT"), "requires (T a) { a == a; }"),
        (&equality("KEPT"), "std::c<int>"),
        (&format!("{start} DEVICE bool operator==(S, S KEPT); int operator+(S, S KEPT);"), "a"),
        (&format!("{start} int index(S GONE);"), "int index;"),
        (&format!("{start} OTHER int size(S KEPT);"), "int size;"),
        (&format!("{start} int index(S KEPT);"), "p = &index"),
        (&format!("{start} int index(S KEPT);"), "def(1, index)"),
        (&format!("{start} int index(S KEPT); constexpr auto f() {{ return index; }}"), "f()"),
    ]);
}

#[test]
fn a_member_goes_only_if_the_class_stays_the_same_without_it() {
    check(&[
        (
            "struct S { int f(GONE); using T = GONE; static int a[GONE]; struct N { int GONE; }; };",
            "S",
        ),
        (
            "struct S { int KEPT; explicit S(KEPT); virtual int f(KEPT); int operator()(KEPT);
             struct N {} KEPT; union { int KEPT; }; const KEPT (a); using KEPT::g; };",
            "S",
        ),
        (
            "struct S { int f(KEPT); DEVICE S() { f(); } int g(KEPT); int h(GONE); };",
            "int a = S().g() + h();",
        ),
        ("struct S { int f(KEPT); };", "struct D : S { int g() { f(); } };"),
        ("struct B { int f(KEPT); }; struct S : B { DEVICE S() { f(); } };", "S"),
        (
            "struct S { DEVICE int f(); DEVICE int g(); }; DEVICE int S::f() { KEPT; } DEVICE int S::g() { GONE; }",
            "S().f()",
        ),
        ("struct B { virtual int f(); }; struct S : B { int f(KEPT); };", "S"),
        ("struct S { virtual ~S(); virtual int f(GONE); };", "S"),
        ("struct S { virtual ~S(); virtual int f(KEPT) = 0; };", "is_abstract_v<S>"),
        (
            "struct S { virtual ~S(); virtual int f(KEPT); DEVICE S(); }; OTHER struct T { virtual ~T(); virtual int g(KEPT); };",
            "S T",
        ),
        (
            "struct S { int f(GONE); DEVICE int f(KEPT); }; OTHER template <class T> int g(T a) { a.f(); }",
            "g(S())",
        ),
        (
            "struct F { int GONE; }; struct S { friend struct F; friend constexpr int f(S) { KEPT; } };",
            "f(S())",
        ),
        (
            "template <class> struct C { int GONE; }; struct S { S(); template <class T> S(C<T>); template <class T> operator C<T>(); };",
            "S",
        ),
        ("template <class> struct C { int KEPT; }; struct S { template <class T> S(C<T>); };", "S"),
    ]);
}

#[test]
fn a_body_goes_only_from_a_host_function_whose_callers_do_without_it() {
    check(&[
        (
            "int f() { GONE; } template <class T> int f(T) { GONE; } OTHER int f(int) { GONE; }",
            "f()",
        ),
        ("constexpr int f() { KEPT; } auto f(int) { KEPT; } DEVICE int f(long) { KEPT; }", "f()"),
        ("OTHER template <class T> int f(T) { KEPT; } int f(auto) { KEPT; }", "f()"),
    ]);
    let text = library("struct S { S() {} };").unwrap().cut_for(b"S").unwrap();
    assert!(text.contains_str("S() {}"));
}

#[test]
fn what_no_rule_covers_stays() {
    check(&[
        ("static_assert(900 > 1000, KEPT); struct S {}; static_assert(sizeof(S), GONE);", ""),
        ("1 + KEPT; namespace a { int f(), g(); } using a::f, KEPT::g;", ""),
        ("template <class T> DEVICE char (&f(T KEPT))[2];", "f(1)"),
        ("DEVICE constexpr int a = GONE; template int f<int>(GONE);", "f<int>()"),
    ]);
}

#[test]
fn what_gccs_copy_cannot_stand_for_is_refused() {
    for (headers, source, what) in [
        ("DEVICE int a(5);", "", "the device variable `a`"),
        ("", "void f() <% %>", "is a digraph"),
    ] {
        let refusal = library(headers).unwrap().cut_for(source.as_bytes()).unwrap_err();
        assert!(refusal.to_string().ends_with(what), "{refusal}");
    }
    check(&[("template <int> KERNEL void k() { KEPT; } struct S { void f() { k<KEPT>; } };", "")]);
}

#[test]
fn a_kept_declaration_keeps_its_place_and_the_pragmas_that_last() {
    let headers = "#pragma pack(1)\n#pragma unroll\nint gone;\n\n  struct S {};";
    let text = library(headers).unwrap().cut_for(b"S").unwrap();
    assert_eq!(text.as_bstr(), "\n#pragma pack(1)\n# 5 \"/lib/a.h\" 3\n  struct S {};\n");
}

proptest::proptest! {
    #[test]
    fn no_text_breaks_a_cut(
        text in "(DEVICE |KERNEL |struct |template |namespace |using |inline |operator|<<<|>>>|::|a |f\\(\\)|\\{\\}|\\(a\\)|[(){};<>=,:~*\n]){0,24}"
    ) {
        let _ = library(&text).map(|it| it.cut_for(text.as_bytes()));
        let _ = host_headers::of(text.as_bytes(), host_headers::Stubs::Private);
        let rewritten = [inline_bodies::list(text.as_bytes(), |_| true, |_| true, false).and_then(|it| inline_bodies::remove(text.as_bytes(), &it)), generated::with_guards(text.as_bytes())];
        for result in rewritten.iter().flatten() {
            assert_eq!(result.find_iter("\n").count(), text.matches('\n').count());
        }
    }
}
