//! AWS's settings: its variables, and then the profile in its `config` and `credentials` files.

use ferrule_sys::Env;
use futures_executor::block_on;
use ini::{Ini, ParseOption};
use reqsign_aws_core::{Profile, SharedConfig};
use reqsign_core::{Context, StaticEnv};

use super::context::Files;

/// The variables that are passed on to the credentials library, which reads them itself.
const PASSED_ON: &[&str] = &[
    "AWS_REGION",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_ROLE_SESSION_NAME",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
];

/// Of these pairs, only the first variable that is set counts, as in botocore.
pub(super) const PROFILE: [&str; 2] = ["AWS_DEFAULT_PROFILE", "AWS_PROFILE"];
pub(super) const CONTAINER: [&str; 2] =
    ["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"];

pub(super) struct Setting {
    /// The variable or the profile's key, for errors.
    pub source: String,
    pub value: String,
}

pub(super) struct Settings {
    pub env: Env,
    /// The selected profile, or why the files cannot be read.
    pub profile: Result<Profile, String>,
}

impl Settings {
    pub fn read(env: &Env) -> Self {
        let profile = block_on(SharedConfig::new().load(&context(env)));
        Self { env: env.clone(), profile: profile.map_err(|error| error.to_string()) }
    }

    /// The variables and files, as the credentials library sees them. This context cannot send
    /// requests.
    pub fn context(&self) -> Context {
        context(&self.env.with("AWS_REGION", self.region().value))
    }

    pub fn variable(&self, name: &str) -> Option<Setting> {
        variable(&self.env, name).map(|value| Setting { source: name.into(), value })
    }

    pub fn first_of(&self, names: [&str; 2]) -> Option<Setting> {
        names.iter().find_map(|name| self.variable(name))
    }

    pub fn in_profile(&self, key: &str) -> Option<Setting> {
        self.profile_setting(key, self.profile.as_ref().ok()?.get(key)?)
    }

    pub fn region(&self) -> Setting {
        let named = self.first_of(["AWS_REGION", "AWS_DEFAULT_REGION"]);
        let usual = Setting { source: "AWS_REGION".into(), value: "us-east-1".into() };
        named.or_else(|| self.in_profile("region")).unwrap_or(usual)
    }

    pub fn addressing_style(&self) -> Option<Setting> {
        self.variable("AWS_S3_ADDRESSING_STYLE")
            .or_else(|| self.nested(&self.in_profile("s3")?.value, "addressing_style"))
    }

    /// The configured endpoint for `service`, which is `s3` or `sts`. `None` means AWS's own.
    pub fn endpoint(&self, service: &str) -> Option<Setting> {
        let in_services = || {
            let section = format!("services {}", self.in_profile("services")?.value);
            self.nested(self.config_file()?.get_from(Some(section), service)?, "endpoint_url")
        };
        self.variable(if service == "s3" { "AWS_ENDPOINT_URL_S3" } else { "AWS_ENDPOINT_URL_STS" })
            .or_else(|| self.variable("AWS_ENDPOINT_URL"))
            .or_else(in_services)
            .or_else(|| self.in_profile("endpoint_url"))
    }

    /// Parses the whole `config` file, since the library exposes only the profile's section.
    fn config_file(&self) -> Option<Ini> {
        let path = variable(&self.env, "AWS_CONFIG_FILE").unwrap_or("~/.aws/config".into());
        let text =
            fs_err::read_to_string(self.env.absolute(self.context().expand_home_dir(&path)?));
        let options = ParseOption {
            enabled_quote: false,
            enabled_escape: false,
            enabled_indented_mutiline_value: true,
            ..ParseOption::default()
        };
        Ini::load_from_str_opt(&text.ok()?, options).ok()
    }

    /// Finds `key` in a nested setting: the indented `lines` below another key.
    fn nested(&self, lines: &str, key: &str) -> Option<Setting> {
        let mut pairs = lines.lines().filter_map(|line| line.split_once('='));
        self.profile_setting(key, pairs.find(|(name, _)| name.trim() == key)?.1)
    }

    fn profile_setting(&self, key: &str, value: &str) -> Option<Setting> {
        let source = format!("`{key}` of the AWS profile `{}`", self.profile.as_ref().ok()?.name());
        Some(Setting { source, value: value.trim().into() }).filter(|it| !it.value.is_empty())
    }
}

fn variable(env: &Env, name: &str) -> Option<String> {
    Some(env.get(name)?.to_string_lossy().trim().to_string()).filter(|it| !it.is_empty())
}

fn context(env: &Env) -> Context {
    let pair = |name: &&str| Some((name.to_string(), variable(env, name)?));
    let profile = PROFILE.iter().find_map(pair).map(|(_, value)| ("AWS_PROFILE".into(), value));
    let chosen = [profile, CONTAINER.iter().find_map(pair)];
    let envs = PASSED_ON.iter().map(pair).chain(chosen).flatten().collect();
    let home_dir = env.path("HOME").or_else(std::env::home_dir);
    Context::new().with_env(StaticEnv { home_dir, envs }).with_file_read(Files(env.cwd().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_relative_address_hides_its_full_one() {
        let both = CONTAINER.map(|name| (name, "value".as_ref()));
        let seen = |set| CONTAINER.map(|name| context(&Env::of(set)).env_var(name).is_some());
        assert_eq!((seen(&both), seen(&both[1..])), ([true, false], [false, true]));
    }
}
