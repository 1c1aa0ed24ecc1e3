//! Cuts preprocessed CUDA down to its device code, and the declarations that this can reach.

use std::collections::HashSet;
use std::io::Write;

use crate::unit::edits::{self, Edits};
use crate::unit::outline::{Declaration, Kind};
use crate::unit::parser;
use crate::unit::reachable::{self, Reachable};
use crate::unit::tokens::Tokens;

/// Templates that the language uses without a mention.
const IMPLICIT_NAMES: &[&str] = &["std::initializer_list", "std::tuple_size", "std::tuple_element"];

/// A declaration keeps its column up to this one. A macro can put thousands on one line.
const WIDEST_INDENT: usize = 200;

/// A translation unit in its three parts, each of which starts with a line marker.
#[derive(Clone, Copy)]
pub struct Unit<'a> {
    /// The CUDA runtime's headers, which nvcc puts before every source. They are kept whole.
    pub runtime: &'a [u8],
    /// Headers that are kept only as far as they are reached.
    pub library: &'a [u8],
    /// The source, with the headers that it adds.
    pub source: &'a [u8],
}

/// An instance of a kernel template, as a demangler spells it.
pub struct Instance {
    /// Such as `ops::scale<float, 4>`.
    pub name: String,
    /// Such as `(float*, int)`.
    pub parameters: String,
}

pub struct DeviceCode {
    pub text: Vec<u8>,
    /// The names of which an overload or a specialisation was left out. An error about any other
    /// name is not the cut's doing.
    pub names_with_omissions: Vec<Vec<u8>>,
}

/// `instances` are those that the host code uses. `None` if the text is not valid C++.
pub fn of(unit: Unit, instances: &[Instance]) -> Option<DeviceCode> {
    let addresses = addresses(unit.source, instances)?;
    let generated = format!(
        "\n# 1 \"<kernel instances>\" 3\nvoid *ferrule_kernels[] = {{\n{addresses}nullptr}};\n"
    );
    let implicit = format!("void ferrule_implicit() -> decltype({});\n", IMPLICIT_NAMES.join(","));
    let parts =
        [unit.runtime, unit.library, unit.source, generated.as_bytes(), implicit.as_bytes()];
    let text = parts.concat();
    let [library, source, generated, implicit] =
        [1, 2, 3, 4].map(|it| parts[..it].iter().map(|it| it.len()).sum());

    let tokens = &Tokens::of(&text)?;
    let declarations = &parser::declarations(tokens);
    let offset = |it: &Declaration| tokens.start(it.tokens.start);
    let roots = (0..declarations.len()).filter(|&index| {
        let it = &declarations[index];
        offset(it) >= generated || offset(it) >= source && is_root(it, tokens)
    });
    let reachable = Reachable::from(roots, tokens, declarations);

    let mut writer = Writer {
        tokens,
        result: unit.runtime.to_vec(),
        read: library,
        scopes: Vec::new(),
        written: 0,
        opened: HashSet::new(),
    };
    for (it, is_kept) in declarations.iter().zip(&reachable.is_kept) {
        if (library..implicit).contains(&offset(it)) {
            writer.add(it, *is_kept);
        }
    }
    Some(DeviceCode { text: writer.result, names_with_omissions: reachable.names_with_omissions() })
}

/// A library's text with empty bodies where [`of`] would leave the bodies out, so that it has less
/// to read. `None` if the text is not valid C++.
pub fn without_host_bodies(library: &[u8]) -> Option<Vec<u8>> {
    let tokens = &Tokens::of(library)?;
    let (mut edits, mut result) = (Edits::new(tokens), Vec::with_capacity(library.len()));
    for it in &parser::declarations(tokens) {
        reachable::host_bodies(it, tokens).into_iter().for_each(|body| edits.replace(body, "{}"));
    }
    edits.apply(0..library.len(), &mut result);
    Some(result)
}

/// A list of the instances' addresses, which makes nvcc compile them.
fn addresses(source: &[u8], instances: &[Instance]) -> Option<String> {
    let tokens = &Tokens::of(source)?;
    let kernels = parser::declarations(tokens);
    let kernels =
        Vec::from_iter(kernels.iter().filter(|it| it.is_kernel(tokens) && it.body.is_some()));
    let address = |Instance { name, parameters }: &Instance| {
        let own_name =
            name.split('<').next().and_then(|it| it.rsplit("::").next()).unwrap_or_default();
        // Spell the parameters only to choose among overloads, since a demangler's may not compile.
        match kernels.iter().filter(|it| it.name(tokens) == own_name.as_bytes()).count() {
            0 | 1 => format!("(void *)&{name},\n"),
            _ => format!("(void *)static_cast<void (*){parameters}>(&{name}),\n"),
        }
    };
    Some(instances.iter().map(address).collect())
}

/// Whether a declaration in the source is kept although nothing may use it. All of the user's
/// device code is, so that its mistakes are reported.
fn is_root(declaration: &Declaration, tokens: &Tokens) -> bool {
    if !tokens.is_users(declaration.tokens.start) {
        let is_constant = declaration.has(tokens, &["const", "constexpr"]);
        return !declaration.is_template
            && (declaration.is_kernel(tokens)
                || declaration.is_device_variable(tokens) && !is_constant);
    }
    let is_for_gpus =
        |at| matches!(tokens.attribute(at), Some(b"device" | b"global" | b"constant"));
    let instantiates_function = declaration.kind == Kind::Instantiation
        && declaration.parameters.is_some()
        && !declaration.tokens.clone().any(|at| tokens.get(at) == b"Tensor");
    declaration.tokens.clone().any(is_for_gpus) || instantiates_function
}

struct Writer<'t, 'a> {
    tokens: &'t Tokens<'a>,
    result: Vec<u8>,
    /// The offset up to which the directives have been dealt with.
    read: usize,
    /// The scopes that are open in the text, and how many of them are open in the result.
    scopes: Vec<&'t Declaration>,
    written: usize,
    /// The starts of each nest of scopes that the result has had.
    opened: HashSet<Vec<&'a [u8]>>,
}

impl<'t> Writer<'t, '_> {
    fn add(&mut self, it: &'t Declaration, is_kept: bool) {
        let tokens = self.tokens;
        let is_kept = is_kept || matches!(it.kind, Kind::UsingDirective | Kind::NamespaceAlias);
        let bytes = tokens.bytes(it.tokens.clone());
        let end = if is_kept { bytes.start } else { bytes.end };
        for directive in tokens.directives_in(self.read..end) {
            // Only gcc reads its own warnings' pragmas, and it gives no warnings about this text.
            let is_wanted = directive.text.starts_with(b"#pragma")
                && !directive.text.starts_with(b"#pragma GCC diagnostic");
            if is_wanted && (is_kept || edits::lasts(directive)) {
                if is_kept || directive.text.starts_with(b"#pragma GCC") {
                    self.open_scopes();
                }
                self.result.extend_from_slice(directive.text);
                self.result.push(b'\n');
            }
        }
        self.read = bytes.end;
        match it.kind {
            // A namespace may be named although it is empty, so it is opened at least once.
            Kind::Open => {
                self.scopes.push(it);
                let starts =
                    self.scopes.iter().map(|it| &tokens.text[tokens.bytes(it.tokens.clone())]);
                if self.opened.insert(starts.collect()) {
                    self.open_scopes();
                }
            }
            Kind::Close => {
                self.scopes.pop();
                if self.written > self.scopes.len() {
                    self.written -= 1;
                    self.result.extend_from_slice(b"}\n");
                }
            }
            _ if is_kept => {
                self.open_scopes();
                self.write(it);
            }
            _ => {}
        }
    }

    fn open_scopes(&mut self) {
        while let Some(scope) = self.scopes.get(self.written) {
            self.write(scope);
            self.written += 1;
        }
    }

    fn write(&mut self, it: &Declaration) {
        let (tokens, bytes) = (self.tokens, self.tokens.bytes(it.tokens.clone()));
        let place = tokens.place(it.tokens.start);
        let _ = write!(self.result, "# {} \"", place.line);
        self.result.extend_from_slice(place.file);
        self.result.extend_from_slice(if place.is_system { b"\" 3\n" } else { b"\"\n" });
        let line_start = memchr::memrchr(b'\n', &tokens.text[..bytes.start]).map_or(0, |it| it + 1);
        self.result.resize(self.result.len() + (bytes.start - line_start).min(WIDEST_INDENT), b' ');
        let mut edits = Edits::new(tokens);
        reachable::host_bodies(it, tokens).into_iter().for_each(|body| edits.replace(body, ";"));
        edits.apply(bytes, &mut self.result);
        self.result.push(b'\n');
    }
}

#[cfg(test)]
mod tests {
    use bstr::ByteSlice;

    use super::*;
    use crate::unit::{host_code, inline_bodies};

    fn cut(library: &str, source: &str) -> Option<DeviceCode> {
        let expanded = |start: &str, text: &str| {
            format!("{start}\n{}\n", text.replace("DEVICE", "__attribute__((device))"))
        };
        let (library, source) =
            (expanded("# 1 \"/lib/a.h\" 3", library), expanded("# 1 \"k.cu\"", source));
        of(
            Unit {
                runtime: b"",
                library: &without_host_bodies(library.as_bytes())?,
                source: source.as_bytes(),
            },
            &[],
        )
    }

    /// In the cases, `GONE` marks what must go, and `KEPT` what must stay.
    #[test]
    fn device_code_keeps_all_that_it_could_use_and_no_more() {
        for (library, statement) in [
            ("namespace a { int f(KEPT); } namespace b { int f(GONE); }", "a::f(1)"),
            ("int f(int KEPT); int f(float KEPT); int g(GONE);", "f(1)"),
            (
                "namespace a { struct S {}; int f(S KEPT); DEVICE int operator+(S, S KEPT); }",
                "f(a::S())",
            ),
            ("struct Big { int GONE; }; int f(int KEPT); int f(const Big& GONE);", "f(1)"),
            (
                "template <class> struct T; struct S {}; struct U {}; template <> struct T<S> { int KEPT; }; template <> struct T<U> { int GONE; };",
                "T<S>()",
            ),
            (
                "namespace a { int f(KEPT); } namespace b { using a::f; } namespace c = b;",
                "c::f(1)",
            ),
            ("namespace a { inline namespace v { int f(KEPT); } } using namespace a;", "f(1)"),
            ("namespace a { int f(KEPT); }", "using namespace a; f(1)"),
            (
                "struct S { DEVICE int f(); int g() { GONE; } }; DEVICE int S::f() { KEPT; }",
                "S().f()",
            ),
            (
                "enum { A = KEPT, B }; typedef int (*P)(KEPT); constexpr int f() { KEPT; }",
                "P p = B + f()",
            ),
            ("namespace std { template <class> struct tuple_size { int KEPT; }; }", "auto [a] = b"),
        ] {
            let text = cut(
                library,
                &format!("DEVICE void k() {{ {statement}; }} void host() {{ GONE; }}"),
            )
            .unwrap()
            .text;
            let counts = ["KEPT", "GONE"].map(|mark| text.find_iter(mark).count());
            assert_eq!(counts, [library.matches("KEPT").count(), 0], "{}", text.as_bstr());
        }
    }

    #[test]
    fn a_kept_declaration_keeps_its_place_and_the_pragmas_before_it() {
        let text =
            cut("#pragma pack(1)\nint gone;\n\nstruct S {};", "\n  DEVICE S s;").unwrap().text;
        let wanted = "#pragma pack(1)\n# 4 \"/lib/a.h\" 3\nstruct S {};\n# 2 \"k.cu\"\n  __attribute__((device)) S s;";
        assert!(text.starts_with_str(wanted), "{}", text.as_bstr());
    }

    #[test]
    fn an_overload_that_is_left_out_is_named() {
        let code = cut(
            "struct Big {}; int f(int); int f(Big); int g(int);",
            "DEVICE int k = f(1) + g(1);",
        )
        .unwrap();
        assert_eq!(code.names_with_omissions, [b"f"]);
    }

    proptest::proptest! {
        #[test]
        fn no_text_breaks_a_cut(
            text in "(DEVICE |__attribute__\\(\\(global\\)\\) |struct |template |namespace |using |inline |operator|<<<|>>>|::|a |f\\(\\)|\\{\\}|\\(a\\)|[(){};<>=,:~*\n]){0,24}"
        ) {
            let _ = cut(&text, &text);
            let rewritten = [inline_bodies::remove(text.as_bytes(), |_| true), host_code::of(text.as_bytes()).ok().map(|it| it.text)];
            for result in rewritten.iter().flatten() {
                assert_eq!(result.find_iter("\n").count(), text.matches('\n').count());
            }
        }
    }
}
