//! One timed run of one lock under one load.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::caller::{Record, Window};
use crate::clock;
use crate::history::History;
use crate::load::{Body, Contender, Kind, Load, PERMITS};
use crate::stand::Stand;
use crate::worker::Task;

const WARM_UP: Duration = Duration::from_millis(300);

/// Times are in nanoseconds. CPU and reads are per call, and include the body's.
pub struct Figures {
    pub calls_per_second: f64,
    pub median_wait: f64,
    pub p99_wait: f64,
    pub worst_wait: f64,
    /// The wait if the bodies of all other callers ran once each, with no gap.
    pub perfect_wait: f64,
    pub hand_off_gap: f64,
    pub redis_cpu: f64,
    pub client_cpu: f64,
    /// Redis's socket reads, which for a lone caller are its round trips.
    pub redis_reads: f64,
    pub overlaps: u64,
    pub lost_updates: u64,
}

impl Figures {
    /// The median of each figure, but the sum of the faults.
    pub fn of_rounds(rounds: &[Self]) -> Self {
        let median = |figure: fn(&Self) -> f64| {
            let mut values: Vec<_> = rounds.iter().map(figure).collect();
            values.sort_by(f64::total_cmp);
            values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
        };
        Self {
            calls_per_second: median(|round| round.calls_per_second),
            median_wait: median(|round| round.median_wait),
            p99_wait: median(|round| round.p99_wait),
            worst_wait: median(|round| round.worst_wait),
            perfect_wait: median(|round| round.perfect_wait),
            hand_off_gap: median(|round| round.hand_off_gap),
            redis_cpu: median(|round| round.redis_cpu),
            client_cpu: median(|round| round.client_cpu),
            redis_reads: median(|round| round.redis_reads),
            overlaps: rounds.iter().map(|round| round.overlaps).sum(),
            lost_updates: rounds.iter().map(|round| round.lost_updates).sum(),
        }
    }
}

pub fn run(stand: &Stand, contender: Contender, load: Load, length: Duration) -> Result<Figures> {
    stand.clear();
    let spawn = |process| {
        stand.spawn(
            Task::Call {
                contender,
                load,
                process,
            },
            load.distant,
        )
    };
    let mut workers = (0..load.processes).map(spawn).collect::<Result<Vec<_>>>()?;
    workers
        .iter_mut()
        .try_for_each(|worker| worker.hear::<()>())?;

    let start = clock::now() + WARM_UP.as_nanos() as u64;
    let window = Window {
        start,
        end: start + length.as_nanos() as u64,
    };
    workers
        .iter_mut()
        .try_for_each(|worker| worker.tell(&window))?;
    clock::sleep_until(window.start);
    let before = stand.usage();
    clock::sleep_until(window.end);
    let after = stand.usage();
    let mut record = Record::default();
    for worker in &mut workers {
        record.absorb(worker.hear()?);
    }

    let lost_updates = match load.body {
        Body::Count => {
            let written = record.stays.iter().filter(|stay| stay.exclusive).count() as u64;
            (written / load.kind.keys_per_call()).abs_diff(stand.counter_total())
        }
        _ => 0,
    };
    let history = History::new(record.stays);
    let overlaps = history.overlaps(match load.kind {
        Kind::Permits => PERMITS as usize,
        _ => usize::MAX,
    });
    ensure!(
        !contender.is_ours() || overlaps + lost_updates == 0,
        "lockmacro let {overlaps} bodies overlap and lost {lost_updates} updates"
    );
    ensure!(
        contender != Contender::Unlocked || (overlaps > 0 && lost_updates > 0),
        "the checks found no fault in a run without a lock"
    );

    let calls = record.calls as f64;
    Ok(Figures {
        calls_per_second: calls / length.as_secs_f64(),
        median_wait: quantile(&mut record.waits, 0.5),
        p99_wait: quantile(&mut record.waits, 0.99),
        worst_wait: quantile(&mut record.waits, 1.0),
        perfect_wait: history.mean_stay() * (load.processes * load.callers - 1) as f64,
        hand_off_gap: quantile(&mut history.hand_off_gaps(), 0.5),
        redis_cpu: (after.cpu - before.cpu) / calls,
        client_cpu: record.cpu as f64 / calls,
        redis_reads: (after.reads - before.reads) / calls,
        overlaps,
        lost_updates,
    })
}

/// NaN when there are no values.
pub fn quantile(values: &mut [u64], share: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else {
        return f64::NAN;
    };
    *values
        .select_nth_unstable((last as f64 * share).round() as usize)
        .1 as f64
}
