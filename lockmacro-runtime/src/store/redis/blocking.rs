//! Connections on which sync callers do their own round trips. Threads that find none free go
//! through the keeper, which batches them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Connection, RedisResult};

use super::Redis;
use super::batch::{self, Batch, Session};
use super::node::{LANE_COOL_DOWN, Node, USES_BEFORE_LANE};
use super::results::Results;
use crate::clock::{Time, real_now};
use crate::keeper;
use crate::store::{Failure, Ops, Via};

/// More threads than this do better in the keeper's batches.
const MOST_LANES: usize = 8;

/// A lane is connected only once threads keep finding those before it in use.
#[derive(Default)]
pub struct BlockingLanes([Lane; MOST_LANES]);

#[derive(Default)]
struct Lane {
    state: Mutex<State>,
    /// Set from outside, where waiting for `state` would be waiting for the network.
    is_stale: AtomicBool,
}

#[derive(Default)]
struct State {
    link: Option<(Connection, Session)>,
    uses: u32,
    connect_at: Time,
}

impl BlockingLanes {
    pub fn reset(&self) {
        for lane in &self.0 {
            lane.is_stale.store(true, Ordering::Relaxed);
            if let Some(mut state) = lane.state.try_lock() {
                state.link = None;
            }
        }
    }

    /// Carries out `ops` and empties it, if a connection is there and free.
    pub fn offer(&self, ops: &mut Ops, redis: &Redis, node: &Arc<Node>) {
        let mut free = (0..MOST_LANES).filter_map(|nth| Some((nth, self.0[nth].state.try_lock()?)));
        let Some((nth, mut state)) = free.next().filter(|_| ops.len() <= batch::CAPACITY) else {
            return;
        };
        if self.0[nth].is_stale.swap(false, Ordering::Relaxed) {
            state.link = None;
        }
        let Some((connection, session)) = &mut state.link else {
            state.uses = state.uses.wrapping_add(1);
            if state.uses % USES_BEFORE_LANE == 0
                && state.connect_at <= real_now()
                && node.is_sound()
            {
                state.connect_at = real_now() + LANE_COOL_DOWN;
                connect_in_background(node.clone(), nth, redis.settings.lane_patience());
            }
            return;
        };
        let (batch, commands) = Batch::new(std::mem::take(ops), redis, node, session);
        let results = match commands.send_blocking(connection) {
            Ok(replies) => batch.decode(replies, redis, node, session),
            Err(error) => {
                (state.link, state.connect_at) = (None, real_now() + LANE_COOL_DOWN);
                let message = super::node::failure_of(&node.client, &error).message;
                let mut results = Results::default();
                batch.fail(&Failure::routine(message), &mut results);
                results
            }
        };
        drop(state);
        // What follows is other callers' work, which could go on for ever.
        results.dispatch(redis, node, Via::Keeper);
    }
}

fn connect_in_background(node: Arc<Node>, nth: usize, patience: Time) {
    let patience = Duration::from_nanos(patience);
    keeper::runtime().spawn_blocking(move || -> RedisResult<()> {
        let connection = node.client.get_connection_with_timeout(patience)?;
        connection.set_read_timeout(Some(patience))?;
        connection.set_write_timeout(Some(patience))?;
        node.blocking.0[nth].state.lock().link = Some((connection, Session::default()));
        Ok(())
    });
}
