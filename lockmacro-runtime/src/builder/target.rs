//! Turns a builder's URL, credentials and certificates into redis-rs clients.

use std::time::Duration;

use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion};

use super::Builder;
use super::url::{Credentials, Layout};
use crate::clock::span;
use crate::engine::Target;
use crate::settings::Servers;

impl Builder {
    pub(super) fn target(&self) -> Result<Target, String> {
        if let Some(mistake) = &self.mistake {
            return Err(mistake.clone());
        }
        let (least, most) = (Duration::from_millis(10), Duration::from_secs(3600));
        if !(span(least)..=span(most)).contains(&self.settings.timeout) {
            return Err("timeout must be from 10 ms to 1 hour".into());
        }
        let url = &self.url;
        let client = || self.client(&url.credentials, url.db);
        Ok(Target::Redis(match url.layout {
            Layout::Memory => return Ok(Target::SharedMemory),
            Layout::Single | Layout::Unix => Servers::One(Box::new(client()?)),
            #[cfg(feature = "sentinel")]
            Layout::Sentinel => {
                let lister = crate::settings::Lister::Sentinel {
                    service: url.name.clone(),
                };
                self.listed(
                    lister,
                    self.client(&self.sentinel_credentials, None)?,
                    client()?,
                )
            }
            Layout::Cluster if url.db.is_some_and(|db| db != 0) => {
                return Err("a cluster has only database 0".into());
            }
            #[cfg(feature = "cluster")]
            Layout::Cluster => self.listed(crate::settings::Lister::Cluster, client()?, client()?),
            #[cfg(not(feature = "sentinel"))]
            Layout::Sentinel => return Err(needs_feature("sentinel")),
            #[cfg(not(feature = "cluster"))]
            Layout::Cluster => return Err(needs_feature("cluster")),
        }))
    }

    #[cfg(any(feature = "cluster", feature = "sentinel"))]
    fn listed(&self, lister: crate::settings::Lister, source: Client, primary: Client) -> Servers {
        let hosts = self.url.hosts.iter().cloned();
        let seeds = hosts
            .map(|(host, port)| crate::settings::Address { host, port })
            .collect();
        Servers::Listed(Box::new(crate::settings::Directory {
            lister,
            seeds,
            source,
            primary,
        }))
    }

    fn client(&self, credentials: &Credentials, db: Option<i64>) -> Result<Client, String> {
        let info = match &self.client {
            Some(info) => info.clone(),
            None => self
                .address()
                .into_connection_info()
                .map_err(|e| e.to_string())?,
        };
        let mut login = info.redis_settings().clone();
        if let Some(username) = &credentials.username {
            login = login.set_username(username).set_password("");
        }
        if let Some(password) = &credentials.password {
            login = login.set_password(password);
        }
        if let Some(db) = db {
            login = login.set_db(db);
        }
        let login = login
            .set_protocol(ProtocolVersion::RESP2)
            .set_skip_set_lib_name();
        let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
        let tcp = TcpSettings::default()
            .set_nodelay(true)
            .set_keepalive(keepalive);
        let info = info.set_redis_settings(login).set_tcp_settings(tcp);

        let has_certificates = [
            &self.root_certificate,
            &self.client_certificate,
            &self.client_key,
        ];
        let has_certificates = has_certificates.iter().any(|pem| pem.is_some());
        match info.addr() {
            ConnectionAddr::TcpTls { .. } => self.tls_client(info, has_certificates),
            _ if has_certificates => Err("certificates need a rediss:// URL".into()),
            _ => Client::open(info).map_err(|e| e.to_string()),
        }
    }

    fn address(&self) -> ConnectionAddr {
        match self.url.hosts.first().cloned() {
            None => ConnectionAddr::Unix(self.url.name.clone().into()),
            Some((host, port)) if self.url.uses_tls => ConnectionAddr::TcpTls {
                host,
                port,
                insecure: false,
                tls_params: None,
            },
            Some((host, port)) => ConnectionAddr::Tcp(host, port),
        }
    }

    #[cfg(not(feature = "tls"))]
    fn tls_client(&self, _: ConnectionInfo, _: bool) -> Result<Client, String> {
        Err(needs_feature("tls"))
    }

    #[cfg(feature = "tls")]
    fn tls_client(&self, info: ConnectionInfo, has_certificates: bool) -> Result<Client, String> {
        // redis-rs uses the process's default provider, and panics if there is none.
        let _already_set = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let is_pem = |pem: &Vec<u8>| pem.windows(10).any(|text| text == b"-----BEGIN");
        if ![&self.root_certificate, &self.client_certificate]
            .into_iter()
            .flatten()
            .all(is_pem)
        {
            return Err("a certificate is not in PEM format".into());
        }
        let client_tls = match (self.client_certificate.clone(), self.client_key.clone()) {
            (Some(client_cert), Some(client_key)) => Some(redis::ClientTlsConfig {
                client_cert,
                client_key,
            }),
            (None, None) => None,
            _ => return Err("cert_file and key_file go together".into()),
        };
        let root_cert = self.root_certificate.clone();
        let client = match has_certificates {
            true => Client::build_with_tls(
                info,
                redis::TlsCertificates {
                    client_tls,
                    root_cert,
                },
            ),
            false => Client::open(info),
        };
        client.map_err(|error| format!("a certificate or key is unusable: {error}"))
    }
}

#[cfg(not(all(feature = "tls", feature = "sentinel", feature = "cluster")))]
fn needs_feature(feature: &str) -> String {
    format!("this URL needs the `{feature}` feature of lockmacro-runtime; add it in Cargo.toml")
}
