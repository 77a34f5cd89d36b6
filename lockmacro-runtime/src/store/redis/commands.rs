//! The commands of one batch, and sending them.

use std::sync::LazyLock;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, Connection, Pipeline, RedisResult, RedisWrite, Script, Value};

use super::{Redis, format};
use crate::store::{Ask, Op};

/// A lone caller's batch is one command, which costs less outside a pipeline.
pub enum Commands {
    None,
    One(Cmd),
    Many(Pipeline),
}

impl Commands {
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

pub struct Writer<'a> {
    redis: &'a Redis,
    commands: Commands,
    /// About how many there will be.
    expected: usize,
    /// The argument that is being put together.
    text: String,
}

impl Writer<'_> {
    pub fn new(redis: &Redis, expected: usize) -> Writer<'_> {
        Writer {
            redis,
            commands: Commands::None,
            expected,
            text: String::with_capacity(128),
        }
    }

    pub fn add(&mut self, command: Cmd) {
        match &mut self.commands {
            Commands::None => self.commands = Commands::One(command),
            Commands::One(first) => {
                let mut pipeline = Pipeline::with_capacity(self.expected);
                pipeline.add_command(first.take()).add_command(command);
                self.commands = Commands::Many(pipeline);
            }
            Commands::Many(pipeline) => drop(pipeline.add_command(command)),
        }
    }

    /// One call of `lock.lua` for all of `ops`. `is_loaded` says that the server has the script.
    pub fn script<'a>(&mut self, ops: impl Iterator<Item = &'a Op> + Clone, is_loaded: bool) {
        static HASH: LazyLock<String> =
            LazyLock::new(|| Script::new(format::SCRIPT).get_hash().into());
        let count = ops.clone().count();
        let mut command = Cmd::with_capacity(4 + count, 64 + 128 * count);
        let (name, script) = match is_loaded {
            true => ("EVALSHA", HASH.as_str()),
            false => ("EVAL", format::SCRIPT),
        };
        for word in [name, script, itoa::Buffer::new().format(count)] {
            command.write_arg(word.as_bytes());
        }
        for op in ops.clone() {
            self.redis.settings.write_name(&mut self.text, &op.key);
            self.end_argument(&mut command);
        }
        self.text.reserve(96 * count);
        for op in ops {
            self.redis.identity.write_request(&mut self.text, op);
            self.text.push('\n');
        }
        self.text.pop();
        self.end_argument(&mut command);
        self.add(command);
    }

    /// Takes a key that nobody holds or waits for.
    pub fn set_if_free(&mut self, op: &Op, ask: &Ask) {
        let Redis {
            settings, identity, ..
        } = self.redis;
        settings.write_name(&mut self.text, &op.key);
        let name_length = self.text.len();
        identity.write_lone_value(&mut self.text, op.token, ask.mode);
        let (name, value) = self.text.split_at(name_length);
        let mut digits = itoa::Buffer::new();
        let lease = digits.format(format::milliseconds(ask.lease));
        let words = ["SET", name, value, "NX", "PX", lease];
        let mut command = Cmd::with_capacity(words.len(), words.map(str::len).iter().sum());
        for word in words {
            command.write_arg(word.as_bytes());
        }
        self.text.clear();
        self.add(command);
    }

    fn end_argument(&mut self, command: &mut Cmd) {
        command.write_arg(self.text.as_bytes());
        self.text.clear();
    }

    pub fn finish(self) -> Commands {
        self.commands
    }
}
