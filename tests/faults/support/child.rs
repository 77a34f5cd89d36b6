//! A real process that makes one call on [`KEY`] and prints all that it can see.

use std::process::Command;

use lockmacro_runtime::Locker;
use testkit::{Process, worker_input};

use super::clock::now;
use super::{HOUR, SECOND, log_to};

pub const KEY: &str = "door";

pub fn command(url: &str) -> Command {
    Process::worker_command("support::child::call", url)
}

pub fn start(url: &str) -> Process {
    Process::spawn(&mut command(url))
}

/// Its logs, the `Debug` of its values and its answer.
pub fn output(command: &mut Command) -> String {
    let child = Process::spawn(command);
    let lines: Vec<_> = std::iter::from_fn(|| child.read_line()).collect();
    lines.join("\n")
}

/// Prints `entered TIME` in the body, and at the end `answer Ok` or `answer KIND: ...`.
#[test]
#[ignore = "the body of a child process"]
fn call() {
    let Some(url) = worker_input() else { return };
    log_to(std::io::stdout, tracing::Level::TRACE);
    let builder = Locker::builder(&url);
    println!("{builder:?}");
    let answer = builder.build().and_then(|locker| {
        let lock = locker.lock(KEY).ttl(10 * SECOND).wait(HOUR);
        println!("{locker:?}\n{lock:?}");
        // Twice, to show which warnings are repeated.
        lock.clone()
            .run_blocking(|lease| println!("entered {}\n{lease:?}", now()))?;
        lock.run_blocking(|_| println!("{locker:?}"))
    });
    match answer {
        Ok(()) => println!("answer Ok"),
        Err(error) => println!("answer {:?}: {error}\n{error:?}", error.kind()),
    }
}
