//! The two measurements that are not a rate: many locks held at once, and an idle process.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lockmacro_runtime::{LockError, Locker, distributed_lock};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};

use crate::child::{hear_parent, tell_parent};
use crate::report::{grouped, verdict};
use crate::stand::Stand;
use crate::worker::{Job, Task};
use crate::{clock, ours};

const LOCKS: u32 = 100_000;
/// Holders arrive in waves, so that the memory is that of holding and not of one burst.
const WAVE: u32 = 1000;
const MOST_BYTES_PER_LOCK: u64 = 1024;
const SETTLE: Duration = Duration::from_secs(3);
const IDLE: Duration = Duration::from_secs(5);

pub fn measure_held(stand: &Stand, hold: Duration) -> Result<String> {
    let bare_bytes: u64 = stand.spawn(Task::Hold { locked: false }, false)?.hear()?;
    stand.clear();
    let mut worker = stand.spawn(Task::Hold { locked: true }, false)?;
    let bytes: u64 = worker.hear()?;
    let before = stand.usage();
    std::thread::sleep(hold);
    let redis_cpu = stand.usage().cpu - before.cpu;
    let keys = stand.key_count();
    worker.tell(&())?;
    let (lost, cpu): (u64, u64) = worker.hear()?;
    ensure!(
        lost == 0 && keys == u64::from(LOCKS),
        "{lost} locks were lost, and Redis held {keys} of {LOCKS}"
    );

    let per_lock = bytes.saturating_sub(bare_bytes) / u64::from(LOCKS);
    let percent = |nanos: f64| 100.0 * nanos / hold.as_nanos() as f64;
    Ok(format!(
        "{} locks with `ttl = 10`, held for {} s: none lost. Each takes {} bytes ({}) beside its task's {}. \
         Renewal takes {:.1}% of a core in the process and {:.1}% in Redis.",
        grouped(LOCKS.into()),
        hold.as_secs_f64(),
        grouped(per_lock as f64),
        verdict("at most 1 KiB", per_lock <= MOST_BYTES_PER_LOCK),
        bare_bytes / u64::from(LOCKS),
        percent(cpu as f64),
        percent(redis_cpu),
    ))
}

pub fn measure_idle(stand: &Stand) -> Result<String> {
    let mut worker = stand.spawn(Task::Idle, false)?;
    worker.hear::<()>()?;
    let before = stand.usage();
    let cpu: u64 = worker.hear()?;
    // The first INFO is counted once it has answered.
    let commands = stand.usage().commands - before.commands - 1.0;
    Ok(format!(
        "A process that has held and waited for locks, then idles for {} s, uses {} µs of CPU and sends {commands} commands.",
        IDLE.as_secs(),
        grouped(cpu as f64 / 1e3),
    ))
}

/// Counts the tasks that are inside, and keeps them there until it is closed.
struct Gate {
    entered: Semaphore,
    exit: Semaphore,
}

impl Gate {
    async fn stay(&self) {
        self.entered.add_permits(1);
        let _closed = self.exit.acquire().await;
    }
}

#[distributed_lock(key = "goods_<id>", ttl = 10)]
async fn stay_locked(id: u32, gate: &Gate) -> Result<(), LockError> {
    gate.stay().await;
    Ok(())
}

/// Sends the memory that the tasks take; then, once told to end, the losses and the CPU time.
pub fn hold(job: &Job, locked: bool) -> Result<()> {
    ours::install(&job.url)?;
    job.runtime()?.block_on(async {
        let gate = Arc::new(Gate {
            entered: Semaphore::new(0),
            exit: Semaphore::new(0),
        });
        let mut tasks = Vec::with_capacity(LOCKS as usize);
        let memory_before = resident_bytes()?;
        for id in 1..=LOCKS {
            let own = gate.clone();
            tasks.push(match locked {
                true => tokio::spawn(async move { stay_locked(id, &own).await }),
                false => tokio::spawn(async move {
                    own.stay().await;
                    Ok(())
                }),
            });
            if id % WAVE == 0 {
                let wave =
                    tokio::time::timeout(Duration::from_secs(30), gate.entered.acquire_many(WAVE));
                wave.await
                    .context("some free locks were not granted")??
                    .forget();
            }
        }
        tell_parent(&(resident_bytes()? - memory_before))?;

        let cpu_before = clock::cpu();
        spawn_blocking(hear_parent::<()>).await??;
        let cpu = clock::cpu() - cpu_before;
        gate.exit.close();
        let mut lost = 0_u64;
        for task in tasks {
            lost += u64::from(task.await?.is_err());
        }
        tell_parent(&(lost, cpu))
    })
}

/// Says when it has become idle, then sends the CPU time of idling.
pub fn idle(job: &Job) -> Result<()> {
    // Two lockers wait for each other through Redis, so that every connection and thread exists.
    let lockers = [Locker::new(&job.url)?, Locker::new(&job.url)?];
    job.runtime()?.block_on(async {
        let mut calls = JoinSet::new();
        for locker in lockers.iter().cycle().take(200) {
            let lock = locker.lock("goods_0").wait(60);
            calls.spawn(lock.run(|_| tokio::time::sleep(Duration::from_millis(1))));
        }
        calls
            .join_all()
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
        tokio::time::sleep(SETTLE).await;
        tell_parent(&())?;
        let before = clock::cpu();
        tokio::time::sleep(IDLE).await;
        tell_parent(&(clock::cpu() - before))?;
        // Stays connected, so that closing sockets is not counted as idling.
        spawn_blocking(hear_parent::<()>).await?
    })
}

fn resident_bytes() -> Result<u64> {
    let usage = memory_stats::memory_stats().context("this system does not report memory use")?;
    Ok(usage.physical_mem as u64)
}
