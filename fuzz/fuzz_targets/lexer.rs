#![no_main]

use std::path::Path;

use ferrule_cxx::lexer::{self, Kind, Lexer};
use ferrule_cxx::unit::unpaired;
use ferrule_cxx::{definitions, includes, mentions};
use ferrule_prelude::cut::{callbacks, generated, host_headers, inline_bodies, library};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    check_tokens(text);
    scan_source(text);
    scan_preprocessed(text);
});

fn check_tokens(text: &[u8]) {
    let mut end = 0;
    for token in Lexer::new(text) {
        assert!(token.start == end && !token.text.is_empty() && token.text == &text[token.range()]);
        assert!(token.spelling().len() <= token.text.len());
        assert!(
            token.in_directive || !matches!(token.kind, Kind::HeaderName | Kind::DirectiveStart)
        );
        end = token.end();
    }
    assert_eq!(end, text.len());
    assert!(lexer::tokens(text).eq(Lexer::new(text).filter(|token| !token.kind.is_trivia())));
}

fn scan_source(text: &[u8]) {
    // No text may hide an `#include` on a later line.
    let scan = includes::scan(&[text, b"\n#include <last.h>"].concat());
    assert!(scan.lookups.iter().any(|lookup| lookup.name == Path::new("last.h")));
    let _ = includes::uses_macro(text, b"N");
    let _ = mentions::first_of(text, &["a::", "::a", "a/b"]);
    let _ = mentions::outside_first_argument(text, "N", "M");
    let _ = definitions::public_functions(text);
}

fn scan_preprocessed(text: &[u8]) {
    let in_file = |file: &str| [format!("# 1 \"{file}\" 1\n").as_bytes(), text, b"\n"].concat();
    let (own, header) = (in_file("a.cpp"), in_file("/lib/a.h"));

    let lines = |text: &[u8]| text.iter().filter(|&&byte| byte == b'\n').count();
    let bodies = inline_bodies::list(&header, |_| true, |_| true, true).unwrap_or_default();
    let rewritten = [inline_bodies::remove(&header, &bodies), generated::with_guards(&own)];
    assert!(
        unpaired::error_in(&own).is_none()
            || host_headers::of(&own, host_headers::Stubs::Private).is_none()
    );
    assert!(rewritten.iter().flatten().all(|it| lines(it) == lines(&header)));
    let _ =
        library::Library::of(b"", &header, |_| true, callbacks::may_reach_device_code(&own, &[]))
            .map(|it| it.cut_for(&own));
    let both = [own, in_file("/lib/a.h")].concat();
    if let Ok(listing) = library::in_place::listing::Listing::of(&both, &InLib, true)
        && let Some(head) = &listing.head
    {
        let (names, needs) = ([("", "a:: f")], listing.outline.needs());
        let for_compiler = library::in_place::Prepared::for_compiler(head, &InLib, false, &names)
            .map(|it| it.without(Some(&bodies), true));
        let for_front_end = library::in_place::Prepared::for_front_end(head, &InLib, true, needs);
        for prepared in [for_compiler, for_front_end].into_iter().flatten() {
            let facts = prepared.check(&listing).and_then(|()| prepared.facts_in(text, true));
            let _ = facts.map(|it| prepared.cut(&listing, &prepared.kept_by(&it), true));
        }
    }
}

struct InLib;

impl library::in_place::origins::Headers for InLib {
    fn is_cuda(&self) -> bool {
        true
    }

    fn is_well_known(&self, file: &Path) -> bool {
        file.starts_with("/lib")
    }

    fn is_librarys(&self, file: &Path) -> bool {
        self.is_well_known(file)
    }

    fn is_heavy(&self, file: &Path) -> bool {
        self.is_well_known(file)
    }

    fn is_rare(&self, file: &Path) -> bool {
        self.is_well_known(file)
    }

    fn needs_nvcc(&self, _: &Path) -> bool {
        false
    }

    fn is_installed(&self, file: &Path) -> bool {
        self.is_well_known(file)
    }

    fn is_usual_macro(&self, _: &[u8]) -> bool {
        false
    }

    fn text(&self, _: &Path) -> Vec<u8> {
        b"N".into()
    }
}
