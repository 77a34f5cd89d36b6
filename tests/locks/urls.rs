//! URLs as people paste them, and as they get them wrong.

use testkit::Port;

use crate::support::*;

/// Checks that each URL leads to `server`.
async fn assert_reach(server: &Server, urls: &[String]) {
    let reach = urls.iter().enumerate().map(async |(key, url)| {
        let locker = Locker::new(url).unwrap_or_else(|error| panic!("{url:?}: {error}"));
        let stored = locker.lock(key).run(|_| async { server.keys() }).await;
        let stored = stored.unwrap_or_else(|error| panic!("{url:?}: {error}"));
        assert!(stored.contains(&format!("{key}_lock")), "{url:?}");
    });
    join_all(reach).await;
}

#[tokio::test]
async fn a_pasted_url_works() {
    let server = Server::start();
    let address = server.address();
    let urls = [
        format!("  redis://{address} "),
        format!("redis://{address}\n"),
        format!("\tredis://{address}/0\r\n"),
        format!("\"redis://{address}\""),
        format!("redis://{address}/"),
        format!("redis://{address}/0/"),
        format!("redis://{address}/?"),
        format!("redis://{address}/?timeout=5s&"),
        format!("REDIS://{address}"),
        format!("valkey://{address}"),
        format!("redis://localhost:{}", server.port()),
        server.unix_url(),
        format!("{}?db=0\n", server.unix_url()),
    ];

    assert_reach(&server, &urls).await;
}

#[tokio::test]
async fn a_percent_encoded_password_works() {
    let server = Server::with(Config::new().password("p@ss:/?#% wörd+"));
    let (address, password) = (server.address(), "p%40ss%3A%2f%3F%23%25%20w%C3%B6rd+");
    let urls = [
        format!("redis://:{password}@{address}"),
        format!("redis://default:{password}@{address}/0"),
    ];

    assert_reach(&server, &urls).await;
}

#[tokio::test]
async fn a_password_that_was_not_encoded_works() {
    let server = Server::with(Config::new().password("a/b@c?d=#e:"));

    assert_reach(
        &server,
        &[format!(
            "redis://:a/b@c?d=#e:@{}/0?timeout=5",
            server.address()
        )],
    )
    .await;
}

#[tokio::test]
async fn an_ipv6_host_works() {
    let server = Server::with(Config::new().ipv6());

    assert_reach(&server, &[format!("redis://[::1]:{}/", server.port())]).await;
}

#[tokio::test]
async fn a_pasted_sentinel_or_cluster_url_works() {
    for kind in [Kind::Sentinel, Kind::Cluster] {
        let store = Store::new(kind);
        let locker = Locker::builder(format!(" {}/\n", kind.url())).prefix(&store.prefix);

        let guard = hold(locker.build().unwrap().lock("door")).await;

        assert!(store.is_locked("door").await);
        guard.release().await.unwrap();
    }
}

#[test]
fn a_malformed_url_is_refused_with_its_cause_and_without_its_password() {
    let port = Port::reserve();
    let address = format!("127.0.0.1:{}", port.number());
    let server = format!(":hunter2@{address}");
    let cases: [(String, &[&str]); _] = [
        (String::new(), &["redis://"]),
        (address.clone(), &["redis://"]),
        (format!("http://{server}"), &["redis://"]),
        (format!("redis:/{server}"), &["redis://"]),
        ("redis://".into(), &["host"]),
        ("redis://:hunter2@".into(), &["host"]),
        ("redis://:hunter2@127.0.0.1:99999".into(), &["port"]),
        ("redis://:hunter2@127.0.0.1:port".into(), &["port"]),
        ("redis://:hunter2".into(), &[]),
        ("redis://:hunter2@[::1".into(), &[]),
        ("unix://".into(), &[]),
        (format!("redis://{server}/orders"), &["database"]),
        (format!("redis://{server},{address}"), &["cluster"]),
        (format!("redis+cluster://{server}/3"), &["database"]),
        (format!("redis+sentinel://{server}"), &["service"]),
        (format!("redis://{server}?timeout=soon"), &["timeout"]),
        (format!("redis://{server}?timeout=0s"), &["timeout"]),
        (format!("redis://{server}?replicas=-1"), &["replicas"]),
        (
            format!("redis://{server}?eviction=yes"),
            &["eviction", "allow"],
        ),
        (format!("redis://{address}?password=hunter2"), &["password"]),
        (
            format!("rediss://{server}?ca_file=missing.pem"),
            &["ca_file"],
        ),
    ];

    for (url, words) in cases {
        println!("{url}");
        let error = expect_error(Invalid, Locker::new(&url));

        assert_mentions(&error, words);
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn an_unknown_option_lists_the_known_ones() {
    let error = expect_error(Invalid, Locker::new("memory://?prefx=shop"));

    assert_mentions(
        &error,
        &[
            "prefx", "prefix", "suffix", "timeout", "replicas", "eviction",
        ],
    );
}

#[test]
fn a_url_cut_short_or_with_a_character_missing_never_panics_or_shows_its_password() {
    let url = "rediss+sentinel://ü:hunter2%41@[::1]:1,127.0.0.1:2/locks/3?timeout=1s&prefix=é";
    for (at, missing) in url.char_indices() {
        let rest = &url[at + missing.len_utf8()..];
        for mangled in [url[..at].to_owned(), format!("{}{rest}", &url[..at])] {
            if let Err(error) = Locker::new(&mangled) {
                assert_eq!(error.kind(), Invalid);
                assert!(!format!("{error:?}").contains("hunter2"), "{error}");
            }
        }
    }
}

#[test]
fn making_a_locker_connects_to_nothing() {
    let server = Server::with(Config::new().proxied());

    let locker = Locker::new(server.url()).unwrap();
    thread::sleep(MOMENT);

    assert_eq!(server.proxy().connections(), 0);
    locker.check_blocking().unwrap();
    assert!(server.proxy().connections() > 0);
}
