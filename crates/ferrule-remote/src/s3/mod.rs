//! Turns names in a bucket into signed URLs, and follows S3 to the right region and form of URL.

mod context;
mod credentials;
mod settings;

use std::sync::Mutex;
use std::time::Duration;

use ferrule_sys::{Env, Error, lock};
use reqsign_aws_core::Credential;
use reqsign_core::SigningCredential;
use rusty_s3::{Credentials, S3Action, UrlStyle};
use url::Url;

use crate::{Address, ErrorResponse, Failure};
use settings::{Setting, Settings};

/// How long a signed URL is valid: as long as S3 lets clocks differ.
const VALID_FOR: Duration = Duration::from_secs(900);
/// Parts of the codes by which services refuse a bucket's name in the path.
const NEEDS_VIRTUAL_HOST: &[&str] =
    &["PathStyle", "SecondLevelDomain", "VirtualHost", "PermanentRedirect"];

#[derive(Clone, PartialEq)]
struct Location {
    region: String,
    /// Whether the bucket's name is in the host, and not in the path.
    is_virtual: bool,
}

pub(crate) struct Bucket {
    name: String,
    /// Empty, or with a slash at its end.
    prefix: String,
    settings: Settings,
    endpoint: Option<Setting>,
    is_style_named: bool,
    location: Mutex<Location>,
    /// The result of the search for credentials, or `None` before the first search.
    credentials: Mutex<Option<Result<Option<Credential>, String>>>,
}

impl Bucket {
    /// Gives the bucket and its URL, without making a request. `place` is the text after `s3://`.
    pub fn new(place: &str, subject: &str, env: &Env) -> Result<(Self, Address), Error> {
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        let is_plain = |text: &str| {
            !text.is_empty()
                && text.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it))
        };
        if !is_plain(name) {
            return Err(Error::Invalid(format!(
                "{subject} must be `s3://BUCKET` or `s3://BUCKET/PREFIX`"
            )));
        }
        let settings = Settings::read(env);
        let (endpoint, Setting { source, value: region }) =
            (settings.endpoint("s3"), settings.region());
        if endpoint.is_none() && !is_plain(&region) {
            return Err(Error::Invalid(format!(
                "{source}: `{region}` is not the name of an AWS region"
            )));
        }
        let style = settings.addressing_style().map(is_virtual).transpose()?.flatten();
        // AWS's certificates do not cover a name with a dot in it.
        let is_virtual = style.unwrap_or(endpoint.is_none() && !name.contains('.'));
        let location = Location { region, is_virtual };
        let parts = prefix.split('/').filter(|part| !part.is_empty());
        let this = Self {
            name: name.into(),
            prefix: parts.flat_map(|part| [part, "/"]).collect(),
            settings,
            endpoint,
            is_style_named: style.is_some(),
            location: location.clone().into(),
            credentials: Mutex::default(),
        };
        let url = this.at(&location).map_err(Error::Invalid)?.base_url().clone();
        Ok((this, Address::Web { url, authorization: None }))
    }

    /// The credentials, which are cached until they are about to expire. `wait` is the timeout of
    /// each request.
    pub fn credentials(&self, wait: Duration) -> Result<Option<Credentials>, Failure> {
        let mut known = lock(&self.credentials);
        known.take_if(|it| matches!(it, Ok(Some(credential)) if !credential.is_valid()));
        let found = known.get_or_insert_with(|| credentials::find(&self.settings, wait)).clone();
        Ok(found.map_err(Failure::Setting)?.map(|it| match it.session_token {
            Some(token) => {
                Credentials::new_with_token(it.access_key_id, it.secret_access_key, token)
            }
            None => Credentials::new(it.access_key_id, it.secret_access_key),
        }))
    }

    /// Calls `send` with a signed URL, and again with another if S3 says what was wrong with it.
    pub fn request<T>(
        &self,
        (name, for_writing): (&str, bool),
        credentials: Option<&Credentials>,
        send: impl Fn(&Address) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (name, first) = (format!("{}{name}", self.prefix), lock(&self.location).clone());
        let mut location = first.clone();
        loop {
            let bucket = self.at(&location).map_err(Failure::Setting)?;
            let url = match for_writing {
                true => bucket.put_object(credentials, &name).sign(VALID_FOR),
                false => bucket.get_object(credentials, &name).sign(VALID_FOR),
            };
            let response = match send(&Address::Web { url, authorization: None }) {
                Err(Failure::Status(response)) if response.status < 429 => response,
                result => {
                    if location != first {
                        *lock(&self.location) = location;
                    }
                    return result;
                }
            };
            location = self
                .corrected(&first, &location, &response)
                .ok_or_else(|| self.explain(&location, response))?;
        }
    }

    /// The location to try after an error response, if it suggests one. The region and the URL
    /// style each change at most once from `first`.
    fn corrected(
        &self,
        first: &Location,
        tried: &Location,
        response: &ErrorResponse,
    ) -> Option<Location> {
        let region = response.region.clone().filter(|it| *it != tried.region);
        if let Some(region) = region.filter(|_| tried.region == first.region) {
            return Some(Location { region, ..tried.clone() });
        }
        let code = response.code.as_deref()?;
        // After a change of region, a redirect means that the endpoint is the old region's.
        let may_change = tried == first && !tried.is_virtual && !self.is_style_named;
        Some(Location { is_virtual: true, ..tried.clone() }).filter(|it| {
            may_change
                && NEEDS_VIRTUAL_HOST.iter().any(|part| code.contains(part))
                && self.at(it).is_ok()
        })
    }

    fn explain(&self, tried: &Location, response: ErrorResponse) -> Failure {
        let is_misplaced = matches!(response.status, 301 | 307)
            || response.status == 400
                && response.region.as_ref().is_some_and(|it| *it != tried.region);
        if !is_misplaced {
            return Failure::Status(response);
        }
        let region = match &response.region {
            Some(region) => format!("the region {region}"),
            None => format!("a region other than {}", tried.region),
        };
        let also = self.endpoint.as_ref().map(|it| format!(" and {}", it.source));
        Failure::Setting(format!(
            "{response}, since the bucket is in {region}. Set AWS_REGION{} to match",
            also.unwrap_or_default()
        ))
    }

    fn at(&self, Location { region, is_virtual }: &Location) -> Result<rusty_s3::Bucket, String> {
        let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
        let own = format!("https://s3.{region}.amazonaws.com{suffix}");
        let (source, endpoint) =
            self.endpoint.as_ref().map_or(("AWS_REGION", &own), |it| (&it.source, &it.value));
        let invalid = || format!("{source} must be a URL such as `https://host:9000`");
        let url = Url::parse(&format!("{}/", endpoint.trim_end_matches('/'))).ok();
        let url = url.filter(|it| it.username().is_empty() && it.password().is_none());
        let url = url.ok_or_else(invalid)?;
        if *is_virtual && url.domain().is_none() {
            return Err(format!(
                "{source} must have a host's name for the virtual addressing style"
            ));
        }
        let style = if *is_virtual { UrlStyle::VirtualHost } else { UrlStyle::Path };
        rusty_s3::Bucket::new(url, style, self.name.clone(), region.clone()).map_err(|_| invalid())
    }
}

/// Whether the setting puts the bucket's name in the host. `None` leaves the choice to Ferrule.
fn is_virtual(Setting { source, value }: Setting) -> Result<Option<bool>, Error> {
    match value.to_lowercase().as_str() {
        "virtual" => Ok(Some(true)),
        "path" => Ok(Some(false)),
        "auto" => Ok(None),
        _ => {
            Err(Error::Invalid(format!("{source} is `{value}`, but must be auto, path or virtual")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_an_endpoint_the_region_names_the_host() -> Result<(), Error> {
        let unset = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_S3_ADDRESSING_STYLE"];
        let env = unset.iter().fold(Env::capture(), |env, name| env.with(name, ""));
        let env = env.with("AWS_REGION", "us-east-1").with("HOME", "/nowhere");
        let only_in_europe = |address: &Address| match address.to_string() {
            url if url.contains("eu-west-1") => Ok(url),
            _ => Err(Failure::Status(ErrorResponse {
                status: 301,
                region: Some("eu-west-1".into()),
                ..ErrorResponse::default()
            })),
        };
        for (place, expected) in [
            ("team", "https://team.s3.eu-west-1.amazonaws.com/x"),
            ("a.b//c/d/", "https://s3.eu-west-1.amazonaws.com/a.b/c/d/x"),
        ] {
            let (bucket, _) = Bucket::new(place, "", &env)?;
            assert_eq!(bucket.request(("x", false), None, only_in_europe).unwrap(), expected);
        }
        Ok(())
    }
}
