//! A node's subscriber connection. It brings pushes, and by breaking, news of a restart.

use std::pin::pin;
use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::select;
use redis::aio::{PubSubSink, PubSubStream};
use redis::{Client, Value};
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout};

use super::format;
use super::node::{self, Node, RECONNECT};
use crate::store::Failure;

/// A host that reboots closes no sockets. It resets them when they are next written to.
const PING_INTERVAL: Duration = Duration::from_millis(200);
/// How long to make do without pushes before trying for them again.
const SUBSCRIBE_AGAIN: Duration = Duration::from_secs(5);

pub async fn run(node: Weak<Node>, client: Client, mut is_active: Receiver<bool>) {
    let (mut subscribes, mut was_cut) = (true, false);
    while is_active.wait_for(|is_active| *is_active).await.is_ok() {
        let Some((channel, patience)) = node::upgrade(&node).map(|(_, redis)| {
            let patience = Duration::from_nanos(redis.settings.connection_patience());
            (redis.identity.channel(), patience)
        }) else {
            return;
        };
        let pause = sleep(Duration::from_nanos(RECONNECT));
        let Ok(Ok(connection)) = timeout(patience, client.get_async_pubsub()).await else {
            was_cut = true;
            pause.await;
            continue;
        };
        let (mut sink, stream) = connection.split();
        let is_up = match subscribes {
            true => matches!(timeout(patience, sink.subscribe(channel)).await, Ok(Ok(()))),
            false => ping(&mut sink, patience).await,
        };
        // Some proxies hang up on SUBSCRIBE. A connection without it still shows a restart.
        if !is_up {
            subscribes = !subscribes;
            pause.await;
            continue;
        }
        if let Some((node, redis)) = node::upgrade(&node) {
            node.is_subscribed.store(subscribes, Ordering::Relaxed);
            if was_cut {
                redis.recheck();
            }
        }
        let pings = pin!(ping_while_active(sink, &mut is_active, patience));
        let pushes = pin!(forward_pushes(stream, &node));
        let life = if subscribes {
            Duration::MAX
        } else {
            SUBSCRIBE_AGAIN
        };
        let is_cut = timeout(life, select(pushes, pings)).await.is_ok();
        if is_cut && let Some((node, redis)) = node::upgrade(&node) {
            node.is_subscribed.store(false, Ordering::Relaxed);
            node.reset(&Failure::routine("the connection to the server was lost"));
            redis.routes.doubt();
            redis.recheck();
        }
        (subscribes, was_cut) = (true, true);
        pause.await;
    }
}

/// Any answer will do, even a refusal.
async fn ping(sink: &mut PubSubSink, patience: Duration) -> bool {
    let answer = timeout(patience, sink.ping::<Value>()).await;
    answer.is_ok_and(|answer| answer.err().is_none_or(|error| error.code().is_some()))
}

async fn ping_while_active(
    mut sink: PubSubSink,
    is_active: &mut Receiver<bool>,
    patience: Duration,
) {
    while is_active.wait_for(|is_active| *is_active).await.is_ok() {
        sleep(PING_INTERVAL).await;
        if *is_active.borrow() && !ping(&mut sink, patience).await {
            return;
        }
    }
}

async fn forward_pushes(mut stream: PubSubStream, node: &Weak<Node>) {
    while let Some(message) = stream.next().await {
        let text = str::from_utf8(message.get_payload_bytes()).unwrap_or_default();
        if let Some((token, fence)) = format::read_push(text)
            && let Some((_, redis)) = node::upgrade(node)
            && let Some(engine) = redis.engine.upgrade()
        {
            let is_safe = !redis.is_replicated.load(Ordering::Relaxed);
            engine.push(token, fence.filter(|_| is_safe));
        }
    }
}
