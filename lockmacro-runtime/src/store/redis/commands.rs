//! The commands of one batch, and sending them.

use std::io::Write;
use std::sync::LazyLock;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, Connection, Pipeline, RedisResult, RedisWrite, Script, Value};

use super::{Redis, format};
use crate::store::{Ask, Op};

/// Room for a token and the words around it, with a host name of ordinary length.
const VALUE_ROOM: usize = 96;

/// A lone caller's batch is one command, which costs less outside a pipeline.
#[derive(Default)]
pub enum Commands {
    #[default]
    None,
    One(Cmd),
    Many(Pipeline),
}

impl Commands {
    pub fn add(&mut self, command: Cmd) {
        match self {
            Commands::None => *self = Commands::One(command),
            Commands::One(first) => {
                let mut pipeline = Pipeline::new();
                pipeline.add_command(first.take()).add_command(command);
                *self = Commands::Many(pipeline);
            }
            Commands::Many(pipeline) => drop(pipeline.add_command(command)),
        }
    }

    /// Returns one reply for each command.
    pub async fn send(self, mut connection: MultiplexedConnection) -> RedisResult<Vec<Value>> {
        match &self {
            Commands::None => Ok(Vec::new()),
            Commands::One(command) => Ok(vec![connection.send_packed_command(command).await?]),
            Commands::Many(pipeline) => {
                connection
                    .send_packed_commands(pipeline, 0, pipeline.len())
                    .await
            }
        }
    }

    /// Not with `req_packed_commands`, which would wait out the timeout once for each command.
    pub fn send_blocking(self, connection: &mut Connection) -> RedisResult<Vec<Value>> {
        let (bytes, count) = match &self {
            Commands::None => return Ok(Vec::new()),
            Commands::One(command) => (command.get_packed_command(), 1),
            Commands::Many(pipeline) => (pipeline.get_packed_pipeline(), pipeline.len()),
        };
        connection.send_packed_command(&bytes)?;
        (0..count).map(|_| connection.recv_response()).collect()
    }
}

/// One call of `lock.lua` for all of `ops`. `is_loaded` says that the server has the script.
pub fn script<'a>(
    ops: impl Iterator<Item = &'a Op> + Clone,
    is_loaded: bool,
    redis: &Redis,
) -> Cmd {
    static HASH: LazyLock<String> = LazyLock::new(|| Script::new(format::SCRIPT).get_hash().into());
    let count = ops.clone().count();
    let room: usize = ops.clone().map(|op| op.key.len() + VALUE_ROOM).sum();
    let mut command = Cmd::with_capacity(3 + 2 * count, 64 + room);
    let (name, script) = match is_loaded {
        true => ("EVALSHA", HASH.as_str()),
        false => ("EVAL", format::SCRIPT),
    };
    for word in [name, script, itoa::Buffer::new().format(count)] {
        command.write_arg(word.as_bytes());
    }
    for op in ops.clone() {
        add_name(&mut command, op, redis);
    }
    for op in ops {
        redis
            .identity
            .write_request(&mut argument(&mut command), op);
    }
    command
}

/// Takes a key that nobody holds or waits for.
pub fn set_if_free(op: &Op, ask: &Ask, redis: &Redis) -> Cmd {
    let mut command = Cmd::with_capacity(6, op.key.len() + VALUE_ROOM);
    command.write_arg(b"SET");
    add_name(&mut command, op, redis);
    (redis.identity).write_lone_value(&mut argument(&mut command), op.token, ask.mode);
    let lease = format::milliseconds(ask.lease);
    for word in ["NX", "PX", itoa::Buffer::new().format(lease)] {
        command.write_arg(word.as_bytes());
    }
    command
}

fn add_name(command: &mut Cmd, op: &Op, redis: &Redis) {
    let name = redis.settings.name(&op.key);
    name.into_iter().for_each(argument(command));
}

/// Joins the texts that it is given into one argument, which ends when it is dropped.
fn argument(command: &mut Cmd) -> impl FnMut(&str) {
    let mut writer = command.writer_for_next_arg();
    move |text| (writer.write_all(text.as_bytes())).expect("it writes to memory")
}
