//! What each error of Redis or redis-rs means for an op.

use redis::{ConnectionAddr, ErrorKind, RedisError, Value};

use crate::LockErrorKind::{Invalid, Unavailable};
use crate::store::Failure;

/// The text of an error reply, which begins with its code.
pub fn text(reply: &Value) -> Option<String> {
    let Value::ServerError(error) = reply else {
        return None;
    };
    Some(format!(
        "{} {}",
        error.code(),
        error.details().unwrap_or_default()
    ))
}

pub fn code(text: &str) -> &str {
    text.split(' ').next().unwrap_or_default()
}

const IS_REPLICA: &str = "the server is a read-only replica, not the primary";

pub fn from_replica() -> Failure {
    Failure::passing(IS_REPLICA)
}

pub fn is_from_replica(failure: &Failure) -> bool {
    failure.message == IS_REPLICA
}

pub fn of_reply(text: &str) -> Failure {
    let passes = ["max number of clients", "non local key"];
    match code(text) {
        "WRONGTYPE" => Failure::refusal(
            Invalid,
            "its name is in use by a Redis key that is not a string; choose another key, prefix or suffix",
        ),
        "MOVED" | "ASK" | "CROSSSLOT" => Failure::refusal(
            Invalid,
            "the server is part of a cluster; use a redis+cluster:// URL",
        ),
        "READONLY" => from_replica(),
        "NOAUTH" => Failure::refusal(
            Unavailable,
            "the server requires a password; give it as redis://:password@host",
        ),
        "ERR" | "NOPERM" if !passes.iter().any(|cause| text.contains(cause)) => {
            Failure::refusal(Unavailable, format!("the server refused: {text}"))
        }
        _ => Failure::passing(format!("the server refused: {text}")),
    }
}

/// `password` is masked, because some servers repeat it in their errors.
pub fn of_connection(
    error: &RedisError,
    address: &ConnectionAddr,
    password: Option<&str>,
) -> Failure {
    if error.kind() == ErrorKind::AuthenticationFailed {
        let message =
            format!("authentication at {address} failed; check the user name and password");
        return Failure::refusal(Unavailable, message);
    }
    let mut text = error.to_string();
    if let Some(password) = password.filter(|password| !password.is_empty()) {
        text = text.replace(password, "***");
    }
    let is_refusal = ["DB index", "SELECT", "NOAUTH"]
        .iter()
        .any(|cause| text.contains(cause));
    Failure {
        is_final: is_refusal,
        ..Failure::passing(format!("the connection to {address} failed: {text}"))
    }
}
