//! The format of the store's metadata files: a BLAKE3 digest, then the postcard bytes that it
//! covers.

use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Digest, read_at_most};

/// The size limit for reading a record. A manifest takes a few kilobytes for each source.
const LARGEST_RECORD: u64 = 256 << 20;

/// Why a stored file cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadError {
    /// The file is not there, or cannot be read just now.
    Missing,
    Damaged,
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, InvalidData};
        if matches!(error.kind(), FileTooLarge | InvalidData) {
            Self::Damaged
        } else {
            Self::Missing
        }
    }
}

pub fn encode(value: &impl Serialize) -> io::Result<(Digest, Vec<u8>)> {
    let body = postcard::to_stdvec(value).map_err(io::Error::other)?;
    let digest = Digest::of(&body);
    Ok((digest, [digest.as_bytes().as_slice(), &body].concat()))
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<(Digest, T)> {
    let (claimed, body) = bytes.split_first_chunk::<32>()?;
    let digest = Some(Digest::of(body)).filter(|digest| digest.as_bytes() == claimed)?;
    Some((digest, postcard::from_bytes(body).ok()?))
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<(Digest, T), ReadError> {
    decode(&read_at_most(path, LARGEST_RECORD)?).ok_or(ReadError::Damaged)
}
