//! A cluster's slots, and the slot of a key.

use redis::aio::MultiplexedConnection;
use redis::{Client, RedisResult, Value, from_redis_value_ref};

use super::discovery::Shard;
use super::errors;
use crate::settings::Address;
use crate::store::Failure;

const SLOTS: u16 = 16384;

/// Only what is between the first `{` and the next `}` counts, unless that is nothing.
pub fn slot(name: &str) -> u16 {
    let tag = name
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'));
    let hashed = tag
        .map(|(tag, _)| tag)
        .filter(|tag| !tag.is_empty())
        .unwrap_or(name);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % SLOTS
}

pub async fn shards(
    connection: &mut MultiplexedConnection,
    source: &Client,
) -> RedisResult<Result<Vec<Shard>, Failure>> {
    let reply = connection
        .send_packed_command(redis::cmd("CLUSTER").arg("SLOTS"))
        .await?;
    if let Some(text) = errors::text(&reply) {
        return Ok(Err(errors::of_reply(&text)));
    }
    let read = |range: &Value| {
        let [first, last, primary, replicas @ ..] = range.as_sequence()? else {
            return None;
        };
        let [host, port, ..] = primary.as_sequence()? else {
            return None;
        };
        let number = |value: &Value| from_redis_value_ref::<u16>(value).ok();
        let host: Option<String> = from_redis_value_ref(host).ok()?;
        Some(Shard {
            slots: number(first)?..=number(last)?,
            primary: Address::seen_from(source, &host.unwrap_or_default(), number(port)?),
            has_replica: !replicas.is_empty(),
        })
    };
    let shards: Vec<Shard> = reply
        .as_sequence()
        .unwrap_or_default()
        .iter()
        .filter_map(read)
        .collect();
    Ok(match shards.is_empty() {
        true => Err(Failure::passing("the cluster has assigned no slots")),
        false => Ok(shards),
    })
}
