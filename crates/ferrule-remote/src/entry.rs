//! What a remote cache holds under a key: a magic string, a hash keyed by the secret, a
//! zlib-compressed record, and perhaps a signature.

use std::io::{self, Read, Write};

use ferrule_cache::{Key, record};
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::signing::Keys;

const MARK: &[u8] = b"ferrule entry 1\n";
/// Follows an Ed25519 signature. Readers that know nothing of it stop at the end of the record.
const SIGNATURE_MARK: &str = "ferrule entry signature 1\n";
const UNSIGNED: [u8; 32] = [0; 32];
/// The size limit for a record, both before and after decompression.
pub(crate) const LARGEST_RECORD: u64 = 64 << 20;

/// A value with the key that it belongs under, so that it cannot be served for another.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry<T> {
    pub key: Key,
    pub value: T,
}

/// The key that signs entries. Blobs need no signature, since a signed manifest names them by
/// digest.
pub(crate) struct Secret([u8; 32]);

impl Secret {
    pub fn new(text: &[u8]) -> Self {
        Self(blake3::derive_key("ferrule shared cache entries, version 1", text))
    }
}

impl<T: Serialize> Entry<T> {
    pub fn encode(&self, secret: Option<&Secret>, keys: &Keys) -> io::Result<Vec<u8>> {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&record::encode(self)?.1)?;
        let mut body = encoder.finish()?;
        if let Some(signature) = keys.sign(SIGNATURE_MARK, &body) {
            body.extend(signature.iter().chain(SIGNATURE_MARK.as_bytes()));
        }
        let hash = secret.map_or(UNSIGNED, |it| blake3::keyed_hash(&it.0, &body).into());
        Ok([MARK, &hash, &body].concat())
    }
}

impl<T: DeserializeOwned> Entry<T> {
    /// Decodes an entry. The secret and the keys are checked before anything is decompressed.
    pub fn decode(
        bytes: &[u8],
        key: Key,
        secret: Option<&Secret>,
        keys: &Keys,
    ) -> Result<Self, String> {
        let parts = bytes.strip_prefix(MARK).and_then(<[u8]>::split_first_chunk::<32>);
        let (hash, body) = parts.ok_or("it served something that is not an entry")?;
        match secret {
            Some(_) if *hash == UNSIGNED => return Err("an entry is not signed".into()),
            // This comparison takes constant time.
            Some(secret) if blake3::keyed_hash(&secret.0, body) != *hash => {
                return Err("an entry is damaged, or signed with another secret".into());
            }
            _ => {}
        }
        let signed = body.strip_suffix(SIGNATURE_MARK.as_bytes());
        let (body, signature) = signed
            .and_then(<[u8]>::split_last_chunk::<64>)
            .map_or((body, None), |(body, signature)| (body, Some(&signature[..])));
        keys.check(SIGNATURE_MARK, body, signature).map_err(|it| format!("an entry is {it}"))?;
        let mut unpacked = Vec::new();
        let read = ZlibDecoder::new(body).take(LARGEST_RECORD).read_to_end(&mut unpacked);
        match read.ok().and_then(|_| record::decode::<Self>(&unpacked)) {
            Some((_, entry)) if entry.key == key => Ok(entry),
            Some(_) => Err("it served the entry of another key".into()),
            None => Err("an entry is damaged".into()),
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
            let keys = &Keys::default();
            let mut bytes = Entry { key, value: 0_u8 }.encode(Some(&secret), keys)?;
            assert!(Entry::<u8>::decode(&bytes, key, Some(&secret), keys).is_ok());
            bytes[at] ^= 1_u8 << bit;
            assert!(Entry::<u8>::decode(&bytes, key, Some(&secret), keys).is_err());
        }
    }
}
