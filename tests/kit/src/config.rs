//! Settings shared by single servers, Sentinel groups and clusters.

use crate::Certificates;

/// How to start a server, or each data node of a [`Sentinel`](crate::Sentinel) or
/// [`Cluster`](crate::Cluster).
#[derive(Clone, Default)]
pub struct Config {
    pub(crate) args: Vec<String>,
    pub(crate) password: Option<String>,
    pub(crate) sentinel_password: Option<String>,
    pub(crate) tls: Option<Certificates>,
    pub(crate) client_certificates: bool,
    pub(crate) ipv6: bool,
    pub(crate) proxied: bool,
}

impl Config {
    /// A plain server on `127.0.0.1` with no persistence.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds command-line arguments, such as `["--maxmemory", "10mb"]`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    /// Sets the default user's password, which `url()` then carries.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self
    }

    /// Sets the sentinels' password, which `url()` then carries.
    pub fn sentinel_password(mut self, password: &str) -> Self {
        self.sentinel_password = Some(password.to_owned());
        self
    }

    /// Speaks only TLS; `url()` then names the CA's file.
    pub fn tls(mut self, certificates: &Certificates) -> Self {
        self.tls = Some(certificates.clone());
        self
    }

    /// With [`Config::tls`], demands a client certificate; `url()` then names its files.
    pub fn client_certificates(mut self) -> Self {
        self.client_certificates = true;
        self
    }

    /// Listens on `::1`.
    pub fn ipv6(mut self) -> Self {
        self.ipv6 = true;
        self
    }

    /// Puts a [`Proxy`](crate::Proxy) before each node and announces it as the node's address, so
    /// clients, sentinels and replicas all go through it.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    pub(crate) fn host(&self) -> &'static str {
        if self.ipv6 { "::1" } else { "127.0.0.1" }
    }

    /// A URL with all that a client needs. `kind` is empty, `+sentinel` or `+cluster`.
    pub(crate) fn url(&self, kind: &str, location: &str) -> String {
        let mut options = Vec::new();
        if let Some(password) = &self.sentinel_password {
            options.push(format!("sentinel_password={}", percent_encode(password)));
        }
        if let Some(tls) = &self.tls {
            options.push(format!("ca_file={}", tls.ca_file()));
            if self.client_certificates {
                options.push(format!(
                    "cert_file={}&key_file={}",
                    tls.cert_file(),
                    tls.key_file()
                ));
            }
        }
        let scheme = if self.tls.is_some() {
            "rediss"
        } else {
            "redis"
        };
        let login = self
            .password
            .as_deref()
            .map(|password| format!(":{}@", percent_encode(password)));
        let separator = if options.is_empty() { "" } else { "?" };
        format!(
            "{scheme}{kind}://{}{location}{separator}{}",
            login.unwrap_or_default(),
            options.join("&")
        )
    }
}

fn percent_encode(text: &str) -> String {
    let encode = |byte: u8| match byte {
        b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'-' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
