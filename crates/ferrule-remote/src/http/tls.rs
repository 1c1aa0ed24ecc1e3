//! The certificates to trust: the system's or the user's, since companies add their own.

use ferrule_sys::Env;
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::Failure;

#[expect(deprecated, reason = "the other provider doubles the time to build from source")]
pub(super) fn config(env: &Env) -> Result<TlsConfig, Failure> {
    Ok(TlsConfig::builder()
        .root_certs(roots(env)?)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
        .build())
}

fn roots(env: &Env) -> Result<RootCerts, Failure> {
    let file = env.path("SSL_CERT_FILE").map(|it| ("SSL_CERT_FILE", it));
    let folders = env.get("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths);
    let folders = folders.map(|it| ("SSL_CERT_DIR", env.absolute(it)));
    let named: Vec<_> = file.into_iter().chain(folders).collect();
    let mut found = if named.is_empty() { load_native_certs().certs } else { Vec::new() };
    for (_, path) in &named {
        let (file, folder) = (path.is_file().then_some(&**path), path.is_dir().then_some(&**path));
        found.extend(load_certs_from_paths(file, folder).certs);
    }
    let found: Vec<_> = found.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    match named.first() {
        _ if !found.is_empty() => Ok(RootCerts::new_with_certs(&found)),
        None => Ok(RootCerts::WebPki),
        Some((variable, path)) => Err(Failure::Setting(format!(
            "{variable} names `{}`, where there is no certificate in PEM format",
            path.display()
        ))),
    }
}
