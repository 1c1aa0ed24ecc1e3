#![no_main]

use ferrule_sys::argv;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let found = argv::response_words(text);
    let mut written = Vec::new();
    for word in &found {
        written.extend(word.as_encoded_bytes().iter().flat_map(|&byte| [b'\\', byte]));
        written.extend(b"'' ");
    }
    assert_eq!(argv::response_words(&written), found);
    let _ = argv::split(&argv::from_bytes(text));
});
