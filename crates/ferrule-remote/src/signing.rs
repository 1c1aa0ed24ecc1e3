//! Ed25519 signatures, by which a reader knows who wrote an entry or a bundle.

use ed25519_compact::{KeyPair, PublicKey, Signature};
use ferrule_cache::read_at_most;
use ferrule_sys::{Env, Error};

const SIGNING_KEY: &str = "FERRULE_SIGNING_KEY";
const TRUSTED_KEYS: &str = "FERRULE_TRUSTED_KEYS";
const LARGEST_KEY_FILE: u64 = 1 << 20;
const PEM_START: &str = "-----BEGIN ";

/// The key that this machine signs with, and the keys whose signatures it accepts.
#[derive(Default)]
pub struct Keys {
    own: Option<KeyPair>,
    /// If this is empty, nothing is checked. It has the machine's own key, so that a signer never
    /// reads a stranger's result and then signs what it makes of it.
    trusted: Vec<PublicKey>,
}

impl Keys {
    pub fn from_env(env: &Env) -> Result<Self, Error> {
        let own = read(env, SIGNING_KEY, "private", KeyPair::from_pem)?.into_iter().next();
        let mut trusted = read(env, TRUSTED_KEYS, "public", PublicKey::from_pem)?;
        trusted.extend(own.as_ref().map(|it| it.pk));
        Ok(Self { own, trusted })
    }

    pub(crate) fn checks_signatures(&self) -> bool {
        !self.trusted.is_empty()
    }

    /// `format` goes into the signature, so that one for an entry does not pass for a bundle's.
    pub(crate) fn sign(&self, format: &str, bytes: &[u8]) -> Option<[u8; Signature::BYTES]> {
        Some(*self.own.as_ref()?.sk.sign(message(format, bytes), None))
    }

    /// On failure, gives words that complete "it is".
    pub(crate) fn check(
        &self,
        format: &str,
        bytes: &[u8],
        signature: Option<&[u8]>,
    ) -> Result<(), &'static str> {
        if !self.checks_signatures() {
            return Ok(());
        }
        let signature = Signature::from_slice(signature.ok_or("not signed with a key")?);
        let message = message(format, bytes);
        let is_from = |key: &PublicKey| signature.is_ok_and(|it| key.verify(&message, &it).is_ok());
        let is_trusted = self.trusted.iter().any(is_from);
        is_trusted.then_some(()).ok_or("damaged, or signed with a key that is not trusted")
    }
}

fn message(format: &str, bytes: &[u8]) -> Vec<u8> {
    [format.as_bytes(), blake3::hash(bytes).as_bytes()].concat()
}

/// The keys in the file that `variable` names. No error shows the variable's value, which may be a
/// private key that was put there in place of its path.
fn read<T, E>(
    env: &Env,
    variable: &str,
    kind: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Vec<T>, Error> {
    let Some(file) = env.unless_empty(variable)? else { return Ok(Vec::new()) };
    let invalid = |cause: String| {
        Error::Invalid(format!(
            "{variable} must name a file with Ed25519 {kind} keys in PEM form, but {cause}"
        ))
    };
    let bytes = read_at_most(&env.absolute(file), LARGEST_KEY_FILE)
        .map_err(|error| invalid(format!("the file cannot be read ({})", error.kind())))?;
    let text = String::from_utf8_lossy(&bytes);
    let keys = text.match_indices(PEM_START).zip(1..).map(|((start, _), number)| {
        let rest = &text[start + PEM_START.len()..];
        let length = PEM_START.len() + rest.find(PEM_START).unwrap_or(rest.len());
        parse(&text[start..start + length])
            .map_err(|_| invalid(format!("key {number} in the file is of another kind")))
    });
    let keys = keys.collect::<Result<Vec<_>, _>>()?;
    if keys.is_empty() { Err(invalid("the file has no key".into())) } else { Ok(keys) }
}
