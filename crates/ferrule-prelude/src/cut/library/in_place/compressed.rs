//! Stores a field of text with LZ4. Reading it needs no buffer but the field's own.

use lz4_flex::block;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

pub(super) fn serialize<S: Serializer>(text: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(&block::compress_prepend_size(text))
}

pub(super) fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    block::decompress_size_prepended(Deserialize::deserialize(deserializer)?).map_err(Error::custom)
}
