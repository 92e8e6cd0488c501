//! The server and the keys to it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ClientOptions, RetryConfig};
use url::Url;

const CONTENT_TYPES: [(&str, &str); 6] = [
    ("csv", "text/csv"),
    ("html", "text/html; charset=utf-8"),
    ("json", "application/json"),
    ("log", "text/plain; charset=utf-8"),
    ("png", "image/png"),
    ("svg", "image/svg+xml"),
];

/// Looks up a variable by name. Blank counts as unset.
pub(crate) struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    pub fn text(&self, name: &str) -> Option<String> {
        self.0(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn switch(&self, name: &str) -> Result<bool> {
        let Some(text) = self.text(name) else { return Ok(false) };
        brixbench_scenario::yaml::boolean(&text).with_context(|| format!("{name}={text}: expected true or false"))
    }
}

/// Not `Debug`, since it holds the keys.
#[derive(Clone)]
pub struct Endpoint {
    url: Url,
    region: String,
    forces_path_style: bool,
    pub(crate) keys: Keys,
}

#[derive(Clone)]
pub(crate) struct Keys {
    pub access: String,
    pub secret: String,
    pub session_token: Option<String>,
}

impl Keys {
    /// Without keys, the S3 client would go and ask a cloud's metadata address for some.
    fn from_env(variables: &Variables) -> Result<Self> {
        let sources = [
            ("TOS_ACCESS_KEY", "TOS_SECRET_KEY", None),
            ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", variables.text("AWS_SESSION_TOKEN")),
        ];
        for (access_name, secret_name, session_token) in sources {
            match (variables.text(access_name), variables.text(secret_name)) {
                (Some(access), Some(secret)) => {
                    // They go into headers.
                    let is_plain = is_graphic(&access) && session_token.as_deref().is_none_or(is_graphic);
                    ensure!(is_plain, "{access_name} or its session token holds a character that no key has");
                    return Ok(Self { access, secret, session_token });
                }
                (None, None) => {}
                _ => bail!("set both {access_name} and {secret_name}, or neither"),
            }
        }
        bail!("the store needs TOS_ACCESS_KEY and TOS_SECRET_KEY, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    }
}

impl Endpoint {
    pub fn from_env(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let variables = Variables(&lookup);
        let text =
            variables.text("TOS_ENDPOINT").context("the store needs TOS_ENDPOINT; there is no default endpoint")?;
        let text = if text.contains("://") { text } else { format!("https://{text}") };
        // Volcengine serves its own protocol under the first name, and S3 under the second.
        let url = Url::parse(&text.replacen("://tos-cn-", "://tos-s3-cn-", 1)).context("TOS_ENDPOINT is not a URL")?;
        ensure!(matches!(url.scheme(), "http" | "https"), "TOS_ENDPOINT must be http or https");
        let is_bare = url.username().is_empty() && url.password().is_none() && url.query().or(url.fragment()).is_none();
        ensure!(is_bare, "TOS_ENDPOINT must have no login and no query");

        let named_in_host = url.domain().and_then(|host| host.strip_prefix("tos-s3-")?.split('.').next());
        let region = variables.text("TOS_REGION").or(named_in_host.map(String::from));
        let region = region.or_else(|| variables.text("AWS_REGION")).unwrap_or("us-east-1".into());
        ensure!(is_graphic(&region), "`{region}` is not a region; check TOS_REGION");
        Ok(Self {
            url,
            region,
            forces_path_style: variables.switch("TOS_S3_FORCE_PATH_STYLE")?,
            keys: Keys::from_env(&variables)?,
        })
    }

    /// The address under which the bucket's objects lie. An IP address or a bare host name has no subdomains.
    pub fn bucket_url(&self, bucket: &str) -> Result<String> {
        check_bucket(bucket)?;
        let mut url = self.url.clone();
        match self.url.domain().filter(|host| host.contains('.') && !self.forces_path_style) {
            Some(host) => url.set_host(Some(&format!("{bucket}.{host}")))?,
            None => url.set_path(&format!("{}/{bucket}", self.url.path().trim_end_matches('/'))),
        }
        Ok(url.as_str().trim_end_matches('/').into())
    }

    /// Needs a rustls provider installed. Tries and time limits are left to `Bucket`.
    pub(crate) fn open(&self, bucket: &str) -> Result<AmazonS3> {
        let client = ClientOptions::new()
            .with_allow_http(self.url.scheme() == "http")
            .with_connect_timeout(Duration::from_secs(10))
            .with_timeout_disabled();
        let client = CONTENT_TYPES
            .iter()
            .fold(client, |client, (suffix, kind)| client.with_content_type_for_suffix(*suffix, *kind));
        let mut builder = AmazonS3Builder::new()
            .with_client_options(client)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_bucket_name(bucket)
            .with_region(&self.region)
            // This style makes the client take the address as it is, whichever style it has.
            .with_virtual_hosted_style_request(true)
            .with_endpoint(self.bucket_url(bucket)?)
            .with_access_key_id(&self.keys.access)
            .with_secret_access_key(&self.keys.secret);
        if let Some(token) = &self.keys.session_token {
            builder = builder.with_token(token);
        }
        Ok(builder.build()?)
    }
}

fn is_graphic(text: &str) -> bool {
    text.bytes().all(|c| c.is_ascii_graphic())
}

/// The name becomes part of a host name or a path, where any other character could send the request elsewhere.
pub(crate) fn check_bucket(name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_allowed),
        "`{name}` is not a bucket's name, which has only letters, digits, dots, dashes and underscores"
    );
    Ok(())
}
