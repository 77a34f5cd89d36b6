//! Each setting, in code and in the URL.

use lockmacro_runtime::Builder;
use testkit::Certificates;

use crate::support::*;

/// What the server stores while `door` is held.
async fn stored(server: &Server, builder: Builder) -> Vec<String> {
    let door = builder.build().unwrap().lock("door");
    door.run(|_| async { server.keys() }).await.unwrap()
}

fn with_options(server: &Server, options: &str) -> Builder {
    Locker::builder(format!("{}{options}", server.url()))
}

#[tokio::test]
async fn prefix_and_suffix_make_the_stored_name() {
    let server = Server::start();
    let url = |options| with_options(&server, options);
    let cases = [
        (url(""), "door_lock"),
        (url("?prefix=my%20shop:&suffix=.l"), "my shop:door.l"),
        (url("?suffix="), "door"),
        (url("").prefix("shop:").suffix(""), "shop:door"),
        (
            url("?prefix=url:&suffix=.url").prefix("code:"),
            "code:door.url",
        ),
    ];

    for (builder, name) in cases {
        assert_eq!(stored(&server, builder).await, [name]);
    }
}

#[tokio::test]
async fn the_database_number_keeps_locks_apart() {
    let server = Server::start();
    let third = hold(connect(&format!("{}/3", server.url())).await.lock("door")).await;

    assert!(server.info("db3").is_some());
    refused(
        Busy,
        connect(&format!("{}?db=3", server.unix_url()))
            .await
            .lock("door"),
    )
    .await;
    touch(connect(&server.url()).await.lock("door"))
        .await
        .unwrap();
    third.release().await.unwrap();
}

#[tokio::test]
async fn the_timeout_decides_whether_a_slow_server_is_unavailable() {
    let server = Server::with(Config::new().proxied());
    let url = |options| with_options(&server, options);
    let lockers = [
        url("?timeout=1s"),
        url("").timeout(SECOND),
        url("?timeout=30s"),
    ];
    let [in_url, in_code, patient] = lockers.map(|builder| builder.build().unwrap());
    tokio::try_join!(in_url.check(), in_code.check(), patient.check()).unwrap();
    server.proxy().silence();

    // Longer than the default timeout.
    let silence = sleep(3 * SECOND);
    let mut patient = Box::pin(touch(patient.lock("a")));
    let hasty = [&in_url, &in_code].map(|locker| refused(Unavailable, locker.lock("b")));
    drive(&mut patient, async {
        tokio::join!(silence, join_all(hasty))
    })
    .await;

    server.proxy().resume();
    patient.await.unwrap();
}

#[tokio::test]
async fn a_grant_counts_only_once_the_required_replicas_have_it() {
    let server = Server::start();
    let url = |options| with_options(&server, options);
    let lockers = [url("?replicas=1"), url("").replicas(1)];
    let lockers = lockers.map(|builder| builder.build().unwrap());

    let calls = lockers.iter().zip(0..);
    join_all(calls.map(|(locker, key)| refused(Unavailable, locker.lock(key)))).await;

    let replica = server.replica();
    for locker in lockers {
        until("the replica counts", async || locker.check().await.is_ok()).await;
        let copies = locker.lock("door").run(|_| async { replica.keys() });
        assert!(copies.await.unwrap().contains(&"door_lock".into()));
    }
}

#[tokio::test]
async fn a_server_that_may_evict_is_refused_unless_that_is_allowed() {
    let evicting = ["--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru"];
    let server = Server::with_args(&evicting);
    let url = |options| with_options(&server, options);

    let locker = url("").build().unwrap();
    let error = refused(Invalid, locker.lock("door")).await;
    assert_mentions(&error, &["noeviction", "eviction=allow"]);
    expect_error(Invalid, locker.check().await);

    for allowed in [url("?eviction=allow"), url("").allow_eviction(true)] {
        assert_eq!(stored(&server, allowed).await, ["door_lock"]);
    }
    server.query::<()>(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    until("the fix is noticed", async || locker.check().await.is_ok()).await;
}

#[tokio::test]
async fn credentials_can_be_given_in_code() {
    let server = Server::with(Config::new().password("p@ss/word"));
    server.query::<()>(&[
        "ACL", "SETUSER", "shop", "on", ">other", "~*", "&*", "+@all",
    ]);
    let bare = || Locker::builder(format!("redis://{}", server.address()));

    for (user, password) in [(None, "p@ss/word"), (Some("shop"), "other")] {
        let builder = bare().credentials(user, password);

        assert!(!format!("{builder:?}").contains(password));
        assert_eq!(stored(&server, builder).await, ["door_lock"]);
    }
}

#[tokio::test]
async fn sentinel_credentials_can_be_given_in_code() {
    let group = testkit::Sentinel::with(Config::new().password("data").sentinel_password("watch"));
    let url = format!("redis+sentinel://{}/locks", group.sentinels()[0].address());

    let builder = Locker::builder(&url).credentials(None, "data");
    let builder = builder.sentinel_credentials(None, "watch");

    assert_eq!(stored(group.primary(), builder).await, ["door_lock"]);
}

#[tokio::test]
async fn certificates_can_be_given_in_code() {
    let files = Certificates::generate();
    let server = Server::with(Config::new().tls(&files).client_certificates());
    let pem = |path| std::fs::read(path).unwrap();

    let builder = Locker::builder(format!("rediss://{}", server.address()))
        .root_certificate(pem(files.ca_file()))
        .client_certificate(pem(files.cert_file()), pem(files.key_file()));

    assert_eq!(stored(&server, builder).await, ["door_lock"]);
}

#[tokio::test]
async fn a_locker_can_be_built_from_the_services_own_client() {
    let server = Server::with(Config::new().password("secret"));
    let client = redis::Client::open(format!("{}/2", server.url())).unwrap();
    let mut own_connection = client.get_connection().unwrap();
    let locker = Builder::from(client).prefix("shop:").build().unwrap();

    let guard = hold(locker.lock("door")).await;

    let stored = redis::cmd("KEYS")
        .arg("*")
        .query::<Vec<String>>(&mut own_connection);
    assert_eq!(stored.unwrap(), ["shop:door_lock"]);
    assert!(!format!("{locker:?}").contains("secret"));
    guard.release().await.unwrap();
}
