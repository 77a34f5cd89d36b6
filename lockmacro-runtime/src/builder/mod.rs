mod target;
mod url;

use std::fmt;
use std::time::Duration;

use redis::{Client, ConnectionInfo};

use self::url::{Credentials, Url};
use crate::clock::span;
use crate::engine::Engine;
use crate::settings::Settings;
use crate::{IntoDuration, LockError, Locker};

const OPTIONS: &str = "prefix, suffix, timeout, replicas, eviction, db, sentinel_username, \
                       sentinel_password, ca_file, cert_file, key_file";

/// Sets up a [`Locker`] in code. What is set here overrides the URL.
///
/// ```
/// # use lockmacro_runtime::Locker;
/// let locker = Locker::builder("redis://cache.internal")
///     .credentials(Some("shop"), "a password with @ and /")
///     .prefix("shop:")
///     .timeout(1)
///     .build()?;
/// # Ok::<(), lockmacro_runtime::LockError>(())
/// ```
#[derive(Default)]
#[must_use = "a builder does nothing until `build`"]
pub struct Builder {
    url: Url,
    /// The settings of a client that was given in place of a URL.
    client: Option<ConnectionInfo>,
    settings: Settings,
    sentinel_credentials: Credentials,
    root_certificate: Option<Vec<u8>>,
    client_certificate: Option<Vec<u8>>,
    client_key: Option<Vec<u8>>,
    mistake: Option<String>,
}

/// Connects as the client does, with the same address, credentials, database and certificates.
impl From<Client> for Builder {
    fn from(client: Client) -> Builder {
        Builder {
            client: Some(client.get_connection_info().clone()),
            ..Builder::default()
        }
    }
}

impl Builder {
    pub(crate) fn new(url: &str) -> Builder {
        let mut builder = Builder::default();
        builder.mistake = builder.read_url(url).err();
        builder
    }

    fn read_url(&mut self, url: &str) -> Result<(), String> {
        self.url = Url::parse(url)?;
        for (name, value) in std::mem::take(&mut self.url.options) {
            let read_file = || std::fs::read(&value).map_err(|e| format!("{name} {value:?}: {e}"));
            match name.as_str() {
                "prefix" => self.settings.prefix = value,
                "suffix" => self.settings.suffix = value,
                "timeout" => {
                    let seconds = value
                        .parse()
                        .ok()
                        .and_then(|s| Duration::try_from_secs_f64(s).ok());
                    let timeout = seconds.or_else(|| humantime::parse_duration(&value).ok());
                    let example = "timeout must be a duration, as in ?timeout=2 or ?timeout=500ms";
                    self.settings.timeout = span(timeout.ok_or(example)?);
                }
                "replicas" => {
                    let count = value
                        .parse()
                        .map_err(|_| "replicas must be a number, as in ?replicas=1");
                    self.settings.replicas = Some(count?);
                }
                "eviction" if value == "allow" => self.settings.allow_eviction = true,
                "eviction" => return Err("the only value of eviction is ?eviction=allow".into()),
                "db" => self.url.db = Some(url::read_db(&value)?),
                "sentinel_username" => self.sentinel_credentials.username = Some(value),
                "sentinel_password" => self.sentinel_credentials.password = Some(value),
                "ca_file" => self.root_certificate = Some(read_file()?),
                "cert_file" => self.client_certificate = Some(read_file()?),
                "key_file" => self.client_key = Some(read_file()?),
                // What follows a bare & in a password is not to be repeated.
                _ if self.sentinel_credentials.password.is_some() => {
                    return Err(format!(
                        "the URL has an unknown option; the known ones are {OPTIONS}"
                    ));
                }
                _ => {
                    return Err(format!(
                        "unknown URL option {name:?}; the known ones are {OPTIONS}"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Goes before each key in Redis. The default is none.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Builder {
        self.settings.prefix = prefix.into();
        self
    }

    /// Goes after each key in Redis. The default is `_lock`.
    pub fn suffix(mut self, suffix: impl Into<String>) -> Builder {
        self.settings.suffix = suffix.into();
        self
    }

    /// How long a call gives the store, on top of its `wait`. The default is 2 s.
    pub fn timeout(mut self, timeout: impl IntoDuration) -> Builder {
        self.settings.timeout = timeout.into_duration().map_or(0, span);
        self
    }

    /// How many replicas must have a lease before it counts. The default is one if the primary has any.
    pub fn replicas(mut self, count: u32) -> Builder {
        self.settings.replicas = Some(count);
        self
    }

    /// Accepts a server that may evict keys, and with them held locks. The default is to refuse it.
    pub fn allow_eviction(mut self, allow: bool) -> Builder {
        self.settings.allow_eviction = allow;
        self
    }

    /// The user and password for the servers that hold the locks, with no escaping.
    pub fn credentials(mut self, username: Option<&str>, password: &str) -> Builder {
        self.url.credentials = credentials(username, password);
        self
    }

    /// The user and password for the sentinels themselves.
    pub fn sentinel_credentials(mut self, username: Option<&str>, password: &str) -> Builder {
        self.sentinel_credentials = credentials(username, password);
        self
    }

    /// Trusts this certificate authority, in PEM, in place of the system's. Needs the `tls` feature.
    pub fn root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Builder {
        self.root_certificate = Some(pem.into());
        self
    }

    /// Shows this certificate to the server. Both are in PEM. Needs the `tls` feature.
    pub fn client_certificate(
        mut self,
        certificate: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Builder {
        (self.client_certificate, self.client_key) = (Some(certificate.into()), Some(key.into()));
        self
    }

    /// Checks the settings, without connecting.
    ///
    /// # Errors
    /// `Invalid`, with the cause, if the URL or a setting is wrong.
    pub fn build(self) -> Result<Locker, LockError> {
        let target = self.target().map_err(LockError::bad_setting)?;
        Ok(Locker(Engine::new(self.settings, target)))
    }
}

fn credentials(username: Option<&str>, password: &str) -> Credentials {
    Credentials {
        username: username.map(Into::into),
        password: Some(password.into()),
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
