//! Finds AWS credentials. Only the first source that is set up is asked, so a failure names it.

use std::error::Error;
use std::time::Duration;

use futures_executor::block_on;
use reqsign_aws_core::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider,
};
use reqsign_core::{Context, ProvideCredential};

use super::context::{Hashes, Processes, Requests};
use super::settings::{CONTAINER, PROFILE, Setting, Settings};
use crate::http::Transport;

/// How many times the usual wait a credentials program gets. It may have to start Python and make
/// requests of its own.
const WAITS_FOR_A_PROCESS: u32 = 10;

/// Finds credentials, or gives `None` if no source is set up, which makes requests anonymous.
/// `wait` is the timeout of each request.
pub(super) fn find(settings: &Settings, wait: Duration) -> Result<Option<Credential>, String> {
    let value = |name| settings.variable(name).map(|it| it.value);
    if let Some((id, secret)) = value("AWS_ACCESS_KEY_ID").zip(value("AWS_SECRET_ACCESS_KEY")) {
        return Ok(Some(Credential {
            access_key_id: id,
            secret_access_key: secret,
            session_token: value("AWS_SESSION_TOKEN"),
            expires_in: None,
        }));
    }
    let sources = Sources { settings, wait };
    let web_identity = settings.variable("AWS_WEB_IDENTITY_TOKEN_FILE").zip(value("AWS_ROLE_ARN"));
    let found = match web_identity {
        Some((token, role)) => Some(sources.web_identity(&token, role, None)),
        None => sources.profile().or_else(|| sources.container()).or_else(|| sources.instance()),
    };
    found.transpose()
}

type Found = Result<Credential, String>;

struct Sources<'a> {
    settings: &'a Settings,
    wait: Duration,
}

impl Sources<'_> {
    fn web_identity(&self, token: &Setting, role: String, session: Option<Setting>) -> Found {
        let session = session.or_else(|| self.settings.variable("AWS_ROLE_SESSION_NAME"));
        let provider =
            AssumeRoleWithWebIdentityCredentialProvider::with_config(role, (&token.value).into())
                .with_role_session_name(session.map_or("ferrule".into(), |it| it.value))
                .with_regional_sts_endpoint();
        ask(&token.source, provider, &self.for_sts())
    }

    fn profile(&self) -> Option<Found> {
        let name = match &self.settings.profile {
            Ok(profile) => profile.name(),
            Err(problem) => return Some(Err(format!("no AWS profile can be read: {problem}"))),
        };
        let get = |key| self.settings.in_profile(key);
        let role = get("role_arn").map(|it| it.value);
        if let Some((token, role)) = get("web_identity_token_file").zip(role.clone()) {
            return Some(self.web_identity(&token, role, get("role_session_name")));
        }
        if role.is_some() || get("aws_access_key_id").is_some() {
            let others = DefaultCredentialProvider::builder().no_env().no_sso().no_web_identity();
            let provider = others.no_process().no_ecs().no_imds().build();
            return Some(ask(&format!("the AWS profile `{name}`"), provider, &self.for_sts()));
        }
        if let Some(Setting { source, value }) = get("credential_process") {
            let (env, time_limit) = (self.settings.env.clone(), self.wait * WAITS_FOR_A_PROCESS);
            let context = Context::new().with_command_execute(Processes { env, time_limit });
            return Some(ask(
                &source,
                ProcessCredentialProvider::new().with_command(value),
                &context,
            ));
        }
        if get("sso_account_id").is_some() {
            return Some(Err(format!(
                "the AWS profile `{name}` uses single sign-on: name one that has \
                 `credential_process = aws configure export-credentials --profile {name}`"
            )));
        }
        let usual_keys = ["region", "output", "endpoint_url", "services", "s3"].map(get);
        let variable = self.settings.first_of(PROFILE)?.source;
        (name != "default" && usual_keys.iter().all(Option::is_none))
            .then(|| Err(format!("{variable} is `{name}`, which AWS's files do not set up")))
    }

    fn container(&self) -> Option<Found> {
        let named = self.settings.first_of(CONTAINER)?;
        Some(ask(&named.source, ECSCredentialProvider::new(), &self.without_proxy()))
    }

    /// Credentials from the instance's metadata service. AWS's own tools ask it by default, but
    /// Ferrule does only when told to.
    fn instance(&self) -> Option<Found> {
        let switch = self.settings.variable("AWS_EC2_METADATA_DISABLED")?;
        let is_on = switch.value.eq_ignore_ascii_case("false");
        is_on.then(|| {
            ask("the instance's role", IMDSv2CredentialProvider::new(), &self.without_proxy())
        })
    }

    fn for_sts(&self) -> Context {
        let transport = Transport::new(&self.settings.env, self.wait);
        let endpoint = self.settings.endpoint("sts").map(|it| it.value);
        self.settings.context().with_http_send(Requests { transport, endpoint }).with_crypto(Hashes)
    }

    /// A context that bypasses proxies. A proxy would reach its own machine's credentials service,
    /// not this one's.
    fn without_proxy(&self) -> Context {
        let env = self.settings.env.with("no_proxy", "*").with("NO_PROXY", "*");
        let transport = Transport::new(&env, self.wait);
        self.settings.context().with_http_send(Requests { transport, endpoint: None })
    }
}

fn ask(
    source: &str,
    provider: impl ProvideCredential<Credential = Credential>,
    context: &Context,
) -> Found {
    let problem = match block_on(provider.provide_credential(context)) {
        Ok(Some(credential)) => return Ok(credential),
        Ok(None) => "it is incomplete".into(),
        Err(error) => {
            let causes = std::iter::successors(Some(&error as &dyn Error), |it| (*it).source());
            let mut causes: Vec<_> = causes.map(ToString::to_string).collect();
            causes.dedup();
            causes.join(": ")
        }
    };
    // The library's errors quote whole responses, so they are not passed on as they are.
    Err(format!(
        "{source} gives no credentials: {:.300}",
        problem.lines().next().unwrap_or_default()
    ))
}
