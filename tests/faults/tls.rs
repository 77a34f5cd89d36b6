//! TLS verifies the server by default, and takes a private CA and client certificates.

use std::fs::read;

use lockmacro_runtime::LockErrorKind::{Invalid, Unavailable};
use lockmacro_runtime::Locker;
use testkit::{Certificates, Config, Server};

use crate::support::*;

fn tls_server(certificates: &Certificates) -> Server {
    Server::with(Config::new().tls(certificates))
}

fn bare_url(server: &Server) -> String {
    format!("rediss://{}", server.address())
}

#[test]
fn a_private_ca_is_trusted_from_a_file_or_from_code() {
    let certificates = Certificates::generate();
    let server = tls_server(&certificates);
    connected(&server.url());
    connected(&server.url().replace("rediss", "valkeys"));

    let ca = read(certificates.ca_file()).unwrap();
    let builder = Locker::builder(bare_url(&server)).root_certificate(ca);
    connect(builder);
}

#[test]
fn the_system_roots_are_trusted() {
    let certificates = Certificates::generate();
    let server = tls_server(&certificates);
    let mut command = child::command(&bare_url(&server));

    let output = child::output(command.env("SSL_CERT_FILE", certificates.ca_file()));

    assert!(output.contains("answer Ok"), "{output}");
}

#[test]
fn a_server_that_no_trusted_ca_has_signed_is_refused() {
    let server = tls_server(&Certificates::generate());
    assert_fails(
        first_call(&bare_url(&server)),
        Unavailable,
        &["certificate"],
    );

    let other = Certificates::generate();
    let url = format!("{}?ca_file={}", bare_url(&server), other.ca_file());
    assert_fails(first_call(&url), Unavailable, &["certificate"]);
}

#[test]
fn a_certificate_for_another_host_is_refused() {
    let server = tls_server(&Certificates::for_names("DNS:other.test"));
    assert_fails(first_call(&server.url()), Unavailable, &["certificate"]);
}

#[test]
fn a_client_certificate_is_presented_from_files_or_from_code() {
    let certificates = Certificates::generate();
    let server = Server::with(Config::new().tls(&certificates).client_certificates());
    connected(&server.url());

    let anonymous = format!("{}?ca_file={}", bare_url(&server), certificates.ca_file());
    assert_fails(first_call(&anonymous), Unavailable, &[]);

    let [cert, key] =
        [certificates.cert_file(), certificates.key_file()].map(|file| read(file).unwrap());
    let builder = Locker::builder(&anonymous).client_certificate(cert, key);
    connect(builder);
}

#[test]
fn neither_side_falls_back_to_plain_text() {
    let certificates = Certificates::generate();
    let (plain, secure) = (Server::start(), tls_server(&certificates));
    let to_plain = format!("{}?ca_file={}", bare_url(&plain), certificates.ca_file());
    for url in [to_plain, format!("redis://{}", secure.address())] {
        assert_fails(
            within(DEFAULT_TIMEOUT, || first_call(&url)),
            Unavailable,
            &[],
        );
    }
}

#[test]
fn unusable_certificates_are_invalid() {
    let certificates = Certificates::generate();
    let (plain, secure) = (Server::start(), tls_server(&certificates));
    let (url, ca) = (bare_url(&secure), certificates.ca_file());

    assert_fails(
        first_call(&format!("{url}?ca_file={ca}.missing")),
        Invalid,
        &["ca_file"],
    );
    let keyless = format!("{url}?cert_file={}", certificates.cert_file());
    assert_fails(first_call(&keyless), Invalid, &["key_file"]);
    let unencrypted = format!("{}?ca_file={ca}", plain.url());
    assert_fails(first_call(&unencrypted), Invalid, &["rediss"]);
    let garbage = Locker::builder(&url).root_certificate(b"not a certificate".to_vec());
    assert_fails(
        garbage.build().and_then(|locker| locker.check_blocking()),
        Invalid,
        &[],
    );
}
