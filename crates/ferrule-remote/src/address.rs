//! A URL or a folder, kept so that its secrets cannot be printed by mistake.

use std::fmt;
use std::path::PathBuf;

use base64::Engine;
use ferrule_sys::{Env, Error};
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Clone)]
pub enum Address {
    Local(PathBuf),
    Web {
        /// The URL without its user and password. Its query may still be a secret.
        url: Url,
        authorization: Option<String>,
    },
}

impl Address {
    /// Parses a URL or a folder's path. Errors name `subject`, the setting that the text came from,
    /// and never quote the text, which may hold a secret.
    pub fn parse(text: &str, subject: &str, env: &Env) -> Result<Self, Error> {
        let text = text.trim();
        if !text.contains("://") {
            return Ok(Self::Local(env.absolute(text)));
        }
        let invalid = |problem: &dyn fmt::Display| {
            Error::Invalid(format!("{subject} is no valid URL: {problem}"))
        };
        let mut url = Url::parse(text).map_err(|error| invalid(&error))?;
        match url.scheme() {
            "file" => url
                .to_file_path()
                .map(Self::Local)
                .map_err(|()| invalid(&"it names another machine")),
            "http" | "https" => {
                let user = format!("{}:{}", url.username(), url.password().unwrap_or_default());
                let encoded = base64::prelude::BASE64_STANDARD
                    .encode(percent_decode_str(&user).collect::<Vec<_>>());
                let _ = (url.set_username(""), url.set_password(None));
                Ok(Self::Web {
                    url,
                    authorization: (user != ":").then(|| format!("Basic {encoded}")),
                })
            }
            other => Err(invalid(&format!("`{other}://` is not supported"))),
        }
    }

    /// The address of `name` below this one. `name` has `/` between its parts.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        let mut joined = self.clone();
        match &mut joined {
            Self::Local(path) => path.push(name),
            Self::Web { url, .. } => {
                if let Ok(mut segments) = url.path_segments_mut() {
                    segments.pop_if_empty().extend(name.split('/'));
                }
                // Escape `+`, which S3 would read as a space.
                url.set_path(&url.path().replace('+', "%2B"));
            }
        }
        joined
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(formatter),
            Self::Web { url, .. } => {
                url[..url::Position::AfterPath].replace("%2B", "+").fmt(formatter)
            }
        }
    }
}
