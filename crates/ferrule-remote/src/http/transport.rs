//! Sends one request, through the proxy and with the certificates that its URL calls for.

use std::io;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use ferrule_sys::{Env, lock};
use ureq::config::IpFamily;
use ureq::http::Request;
use ureq::{Agent, AsSendBody, ProxyProtocol};
use url::Url;

use super::proxy::{self, Proxy};
use crate::Failure;

pub(crate) type Response = ureq::http::Response<ureq::Body>;

#[derive(Clone, PartialEq)]
struct Route {
    proxy: Option<Proxy>,
    /// Whether to load the certificates. That takes milliseconds, so plain HTTP skips it.
    uses_tls: bool,
}

/// A pool of connections. It lasts for only one call into Ferrule, so a forked child never shares
/// them.
pub(crate) struct Transport {
    env: Env,
    /// The longest wait for a connection, and for each piece of a response.
    pub wait: Duration,
    agents: Mutex<Vec<(Route, Agent)>>,
}

impl Transport {
    pub fn new(env: &Env, wait: Duration) -> Self {
        Self { env: env.clone(), wait, agents: Mutex::default() }
    }

    /// Sends a request without following redirects. `total`, if given, limits the whole exchange
    /// and replaces the usual timeouts for the response.
    pub fn send(
        &self,
        request: Request<impl AsSendBody>,
        total: Option<Duration>,
    ) -> Result<Response, Failure> {
        let url = Url::parse(&request.uri().to_string()).map_err(invalid_url)?;
        let proxy = proxy::for_url(&url, &self.env)?;
        let uses_tls = url.scheme() == "https"
            || proxy.as_ref().is_some_and(|it| it.server.protocol() == ProxyProtocol::Https);
        let route = Route { proxy, uses_tls };
        let agent = self.agent(&route)?;
        let request = match total {
            None => request,
            Some(_) => {
                let config = agent.configure_request(request).timeout_global(total);
                config.timeout_recv_response(total).timeout_per_read(total).build()
            }
        };
        agent.run(request).map_err(|error| {
            let through = route.proxy.map(|it| format!(", through the proxy in {}", it.variable));
            Failure::Unreachable(describe(error, &url) + &through.unwrap_or_default())
        })
    }

    /// Whether both the host of `url` and its proxy are this machine.
    pub fn stays_on_this_machine(&self, url: &Url) -> bool {
        let is_loopback = |host: &str| {
            let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
            address.map_or(host == "localhost", |it| it.to_canonical().is_loopback())
        };
        let proxy = proxy::for_url(url, &self.env).ok().flatten();
        url.host_str().is_some_and(is_loopback)
            && proxy.is_none_or(|it| is_loopback(it.server.host()))
    }

    fn agent(&self, route: &Route) -> Result<Agent, Failure> {
        let mut agents = lock(&self.agents);
        if let Some((_, agent)) = agents.iter().find(|(other, _)| other == route) {
            return Ok(agent.clone());
        }
        let (wait, proxy) = (Some(self.wait), route.proxy.as_ref().map(|it| it.server.clone()));
        // Use IPv4 only with SOCKS 4, whose protocol has no room for an IPv6 address.
        let is_socks4 = proxy.as_ref().is_some_and(|it| it.protocol() == ProxyProtocol::Socks4);
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("ferrule/", env!("CARGO_PKG_VERSION")))
            .proxy(proxy)
            .ip_family(if is_socks4 { IpFamily::Ipv4Only } else { IpFamily::Any })
            .timeout_resolve(wait)
            .timeout_connect(wait)
            .timeout_recv_response(wait)
            .timeout_per_read(wait)
            .timeout_per_write(wait);
        #[cfg(feature = "tls")]
        let config = match route.uses_tls {
            true => config.tls_config(super::tls::config(&self.env)?),
            false => config,
        };
        let agent = Agent::from(config.build());
        agents.push((route.clone(), agent.clone()));
        Ok(agent)
    }
}

pub(super) fn invalid_url(problem: impl std::fmt::Display) -> Failure {
    Failure::Setting(format!("it is no valid URL: {problem}"))
}

/// The text of an error, without the URL's query, which may be a secret.
pub(super) fn describe(error: ureq::Error, url: &Url) -> String {
    let text = match error {
        ureq::Error::Timeout(_) => "it timed out".into(),
        ureq::Error::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            "the connection dropped".into()
        }
        ureq::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    };
    url.query().filter(|it| !it.is_empty()).map_or(text.clone(), |query| text.replace(query, ""))
}
