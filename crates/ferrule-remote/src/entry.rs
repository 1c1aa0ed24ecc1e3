//! What a remote cache holds under a key: a magic string, a signature, and a zlib-compressed
//! record.

use std::io::{self, Read, Write};

use ferrule_cache::{Key, Manifest, record};
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::{Deserialize, Serialize};

const MARK: &[u8] = b"ferrule entry 1\n";
const UNSIGNED: [u8; 32] = [0; 32];
/// The size limit for a record, both before and after decompression.
pub(crate) const LARGEST_RECORD: u64 = 64 << 20;

/// The results for one key, the newest first. Each comes with the size of its artifact.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub key: Key,
    pub results: Vec<(Manifest, u64)>,
}

/// The key that signs entries. Blobs need no signature, since a signed manifest names them by
/// digest.
pub(crate) struct Secret([u8; 32]);

impl Secret {
    pub fn new(text: &[u8]) -> Self {
        Self(blake3::derive_key("ferrule shared cache entries, version 1", text))
    }
}

impl Entry {
    pub fn encode(&self, secret: Option<&Secret>) -> io::Result<Vec<u8>> {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&record::encode(self)?.1)?;
        let body = encoder.finish()?;
        let signature = secret.map_or(UNSIGNED, |it| blake3::keyed_hash(&it.0, &body).into());
        Ok([MARK, &signature, &body].concat())
    }

    /// Decodes an entry. With a secret, the signature is checked before anything is decompressed.
    pub fn decode(bytes: &[u8], key: Key, secret: Option<&Secret>) -> Result<Self, &'static str> {
        let parts = bytes.strip_prefix(MARK).and_then(<[u8]>::split_first_chunk::<32>);
        let (signature, body) = parts.ok_or("it served something that is not an entry")?;
        match secret {
            Some(_) if *signature == UNSIGNED => return Err("an entry is not signed"),
            // This comparison takes constant time.
            Some(secret) if blake3::keyed_hash(&secret.0, body) != *signature => {
                return Err("an entry is damaged, or signed with another secret");
            }
            _ => {}
        }
        let mut unpacked = Vec::new();
        let read = ZlibDecoder::new(body).take(LARGEST_RECORD).read_to_end(&mut unpacked);
        match read.ok().and_then(|_| record::decode::<Self>(&unpacked)) {
            Some((_, entry)) if entry.key == key => Ok(entry),
            Some(_) => Err("it served the entry of another key"),
            None => Err("an entry is damaged"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn no_changed_bit_passes_for_signed(at in 0..100_usize, bit in 0..8) {
            let (key, secret) = (Key::builder("test").finish(), Secret::new(b"secret"));
            let mut bytes = Entry { key, results: Vec::new() }.encode(Some(&secret))?;
            assert!(Entry::decode(&bytes, key, Some(&secret)).is_ok());
            bytes[at] ^= 1_u8 << bit;
            assert!(Entry::decode(&bytes, key, Some(&secret)).is_err());
        }
    }
}
