//! Which proxy a URL goes through, by curl's and pip's rules.

use std::net::IpAddr;

use ferrule_sys::Env;
use ipnet::IpNet;
use ureq::ProxyProtocol;
use url::Url;

use crate::Failure;

#[derive(Clone, PartialEq)]
pub(super) struct Proxy {
    pub server: ureq::Proxy,
    /// The name of the variable that sets the proxy. Its value may hold a password, and is never
    /// printed.
    pub variable: String,
}

pub(super) fn for_url(url: &Url, env: &Env) -> Result<Option<Proxy>, Failure> {
    let setting = |name: &str| {
        [name.to_string(), name.to_uppercase()].into_iter().find_map(|name| {
            let value = env.get(&name)?.to_string_lossy().trim().to_string();
            (!value.is_empty()).then_some((name, value))
        })
    };
    let is_separator = |letter: char| letter == ',' || letter.is_whitespace();
    if setting("no_proxy").is_some_and(|(_, it)| it.split(is_separator).any(|it| covers(it, url))) {
        return Ok(None);
    }
    let named = setting(&format!("{}_proxy", url.scheme())).or_else(|| setting("all_proxy"));
    let Some((variable, text)) = named else { return Ok(None) };
    match parse(&text) {
        Ok(server) => Ok(Some(Proxy { server, variable })),
        Err(problem) => Err(Failure::Setting(format!("{variable} is no valid URL: {problem}"))),
    }
}

fn parse(text: &str) -> Result<ureq::Proxy, String> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{text}")).map_err(|error| error.to_string())?;
    ProxyProtocol::try_from(url.scheme())
        .map_err(|_| "a proxy's scheme must be http, https, socks4, socks4a, socks5 or socks5h")?;
    ureq::Proxy::new(&url[..url::Position::AfterPort])
        .map_err(|_| "it must look like `http://USER:PASSWORD@HOST:PORT`".into())
}

/// Whether an entry of `NO_PROXY` matches `url`. An entry is `*`, a range such as `10.0.0.0/8`, or
/// an address or a domain, with or without a port.
fn covers(entry: &str, url: &Url) -> bool {
    let (name, port) = match entry.rsplit_once(':') {
        // The last part of a bare IPv6 address is no port.
        Some((name, port)) if name.ends_with(']') || !name.contains(':') => (name, Some(port)),
        _ => (entry, None),
    };
    if port.is_some_and(|port| port.parse().ok() != url.port_or_known_default()) {
        return false;
    }
    let plain = |name: &str| name.replace(['[', ']'], "").trim_end_matches('.').to_lowercase();
    let (name, host) = (plain(name), plain(url.host_str().unwrap_or_default()));
    if entry == "*" {
        return true;
    }
    if let Ok(address) = host.parse::<IpAddr>() {
        let range = name.parse().ok().or(name.parse::<IpAddr>().ok().map(IpNet::from));
        return range
            .is_some_and(|it| it.contains(&address) || it.contains(&address.to_canonical()));
    }
    let domain = name.trim_start_matches(['*', '.']);
    !domain.is_empty() && (host == domain || host.ends_with(&format!(".{domain}")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn no_proxy_takes_domains_addresses_and_ranges() {
        for (url, covering, others) in [
            (
                "http://10.1.2.3:81",
                "* 10.1.2.3 10.1.2.3:81 10.0.0.0/8 10.1.2.9/24 0.0.0.0/0",
                "2.3 10.1.2.3:80 10.1.3.0/24 10.0.0.0/33 ::/0 /",
            ),
            (
                "https://[fd00::1]",
                "fd00::1 FD00:0::1 [fd00::1] [fd00::1]:443 fc00::/7 [fd00::]/8",
                "fd00::2 [fd00::1]:80 fe80::/10 0.0.0.0/0",
            ),
            ("http://[::ffff:10.0.0.1]", "10.0.0.0/8", "11.0.0.0/8"),
            ("http://a.b.org.", "a.b.org B.org. .b.org *.b.org org:80", ". *. xb.org b.org:81"),
        ] {
            let url = Url::parse(url).unwrap();
            for (entries, expected) in [(covering, true), (others, false)] {
                for entry in entries.split(' ') {
                    assert_eq!(covers(entry, &url), expected, "{entry} {url}");
                }
            }
        }
    }

    proptest! {
        #[test]
        fn a_proxy_that_is_taken_has_a_host(text in "(socks5h?://|http://)?[a1é:@/%*?#. \\[\\]]{0,9}") {
            prop_assert!(parse(&text).map_or(true, |proxy| !proxy.host().is_empty()));
        }
    }
}
