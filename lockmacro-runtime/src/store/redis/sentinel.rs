//! What a sentinel says about a service.

use std::collections::HashMap;

use redis::aio::MultiplexedConnection;
use redis::{Client, RedisResult, from_redis_value_ref};

use super::discovery::Shard;
use super::errors;
use crate::LockErrorKind::Invalid;
use crate::settings::Address;
use crate::store::Failure;

pub async fn shards(
    connection: &mut MultiplexedConnection,
    sentinel: &Client,
    service: &str,
) -> RedisResult<Result<Vec<Shard>, Failure>> {
    let mut pipeline = redis::pipe();
    pipeline
        .cmd("SENTINEL")
        .arg("GET-MASTER-ADDR-BY-NAME")
        .arg(service);
    pipeline.cmd("SENTINEL").arg("REPLICAS").arg(service);
    let replies = connection.send_packed_commands(&pipeline, 0, 2).await?;
    if let Some(text) = errors::text(&replies[0]) {
        return Ok(Err(errors::of_reply(&text)));
    }
    let Some((host, port)) = from_redis_value_ref::<Option<(String, u16)>>(&replies[0])? else {
        let message =
            format!("the sentinels know no service named {service:?}; check the URL's path");
        return Ok(Err(Failure::refusal(Invalid, message)));
    };
    let primary = Address::seen_from(sentinel, &host, port);

    // During a failover the new primary is still listed among the replicas. After one, so is the
    // old primary, which has no run id until it answers again.
    let could_be_promoted = |replica: &HashMap<String, String>| {
        let field = |name: &str| replica.get(name).map_or("", String::as_str);
        field("role-reported") == "slave"
            && !field("runid").is_empty()
            && !field("flags").contains("down")
            && (field("ip"), field("port")) != (&host, &port.to_string())
    };
    let replicas: Vec<HashMap<String, String>> =
        from_redis_value_ref(&replies[1]).unwrap_or_default();
    Ok(Ok(vec![Shard {
        slots: 0..=0,
        primary,
        has_replica: replicas.iter().any(could_be_promoted),
    }]))
}
