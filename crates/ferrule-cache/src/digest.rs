//! The two kinds of hash: a [`Digest`] identifies content, and a [`Key`] identifies a request.

use std::ffi::OsStr;
use std::fmt;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};

/// The BLAKE3 hash of some content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    pub fn of_reader(reader: impl Read) -> io::Result<Self> {
        Ok(Self(blake3::Hasher::new().update_reader(reader)?.finalize().into()))
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(formatter)
    }
}

/// The hash of all that is known about a piece of work before it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key(Digest);

impl Key {
    pub fn builder(purpose: &str) -> KeyBuilder {
        KeyBuilder(Vec::new()).text("purpose", purpose)
    }

    pub fn digest(self) -> Digest {
        self.0
    }

    pub(crate) fn from_hexadecimal(text: &str) -> Option<Self> {
        Some(Self(Digest(blake3::Hash::from_hex(text).ok()?.into())))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The fields of a [`Key`], before they are hashed.
///
/// Each field has a tag and a length prefix, so two different lists never give the same bytes. The
/// fields can be read back, so a miss is explained from exactly what was hashed.
#[must_use]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyBuilder(Vec<u8>);

impl KeyBuilder {
    pub fn bytes(mut self, tag: &str, value: &[u8]) -> Self {
        for part in [tag.as_bytes(), value] {
            self.0.extend_from_slice(&(part.len() as u64).to_le_bytes());
            self.0.extend_from_slice(part);
        }
        self
    }

    /// The values of the fields with this tag, in order.
    pub fn values(&self, tag: &str) -> Vec<&[u8]> {
        let mut rest = self.0.as_slice();
        let mut part = || {
            let (length, after) = rest.split_first_chunk()?;
            let (part, after) = after.split_at_checked(u64::from_le_bytes(*length) as usize)?;
            rest = after;
            Some(part)
        };
        let fields = std::iter::from_fn(|| part().zip(part()));
        fields.filter(|(found, _)| *found == tag.as_bytes()).map(|(_, value)| value).collect()
    }

    pub fn text(self, tag: &str, value: impl AsRef<OsStr>) -> Self {
        self.bytes(tag, value.as_ref().as_encoded_bytes())
    }

    pub fn texts(self, tag: &str, values: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        values.into_iter().fold(self, |key, value| key.text(tag, value))
    }

    pub fn digest(self, tag: &str, value: Digest) -> Self {
        self.bytes(tag, value.as_bytes())
    }

    pub fn digests(self, tag: &str, values: impl IntoIterator<Item = Digest>) -> Self {
        values.into_iter().fold(self, |key, value| key.digest(tag, value))
    }

    pub fn finish(&self) -> Key {
        Key(Digest::of(&self.0))
    }
}
