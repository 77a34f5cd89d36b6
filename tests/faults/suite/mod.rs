//! Worker processes take locks of every kind at random while a seeded schedule injects faults, and
//! a checker reads what they recorded.
//!
//! `LOCKMACRO_TEST_SEED` replaces the seed. It fixes the faults and each caller's choices, but not
//! how the processes interleave.

mod checker;
mod checker_tests;
mod crew;
mod history;
mod job;
mod ledger;
mod naive;
mod run;
mod stage;
mod worker;

use std::time::Duration;

use crate::support::millis;
use checker::Rule;
use history::{Kind, Outcome};
use run::{Report, run};
use stage::{Fault, Stage};

pub struct Plan {
    seed: u64,
    /// The run goes on until it has made this many calls and faults.
    calls: u64,
    faults: usize,
    /// Between one caller's calls.
    pause: Duration,
    naive: bool,
}

impl Plan {
    /// Every fault once, at a pace that leaves room for other tests.
    fn short() -> Self {
        let seed = std::env::var("LOCKMACRO_TEST_SEED");
        Self {
            seed: seed.map_or(1, |seed| seed.parse().expect("the seed is a number")),
            calls: 1_000,
            faults: 1,
            pause: millis(10),
            naive: false,
        }
    }
}

fn run_every_fault(stage: &Stage, plan: &Plan) -> Report {
    run(stage, &stage.faults(), plan)
}

#[track_caller]
fn assert_clean(report: &Report) {
    assert!(report.violations.is_empty(), "{report}");
    // A lock that lets nobody in breaks no rule.
    for kind in job::ASYNC_KINDS.iter().chain(&[Kind::Blocking]) {
        assert!(report.bodies[kind] > 0, "no {kind:?} body ran: {report}");
    }
    for outcome in [
        Outcome::Done,
        Outcome::Busy,
        Outcome::Unavailable,
        Outcome::Dropped,
    ] {
        let seen = report.outcomes.contains_key(&Some(outcome));
        assert!(seen, "no call was {outcome:?}: {report}");
    }
    assert!(report.fenced_writes > 0, "{report}");
    report.discard_journals();
}

#[test]
fn one_server_keeps_its_promises() {
    assert_clean(&run_every_fault(&Stage::one_server(), &Plan::short()));
}

#[test]
fn sentinel_keeps_its_promises() {
    assert_clean(&run_every_fault(&Stage::sentinel(), &Plan::short()));
}

#[test]
fn a_cluster_keeps_its_promises() {
    assert_clean(&run_every_fault(&Stage::cluster(), &Plan::short()));
}

#[test]
fn a_naive_lock_is_caught() {
    // The naive client does not reconnect, so its connections are left alone.
    let faults = [Fault::Silence, Fault::FreezeServer];
    let mut unbroken = vec![Rule::Exclusion, Rule::RisingFence, Rule::NoLostUpdate];
    // Whether an overlap also loses an update depends on how the processes interleave.
    for seed in 1..=10 {
        let plan = Plan {
            seed,
            faults: 12,
            pause: millis(1),
            naive: true,
            ..Plan::short()
        };
        let report = run(&Stage::one_server(), &faults, &plan);
        unbroken.retain(|rule| report.violations.iter().all(|found| found.rule != *rule));
        report.discard_journals();
        if unbroken.is_empty() {
            return;
        }
    }
    panic!("the checker never found {unbroken:?} broken");
}

#[test]
#[ignore = "a million calls and a thousand faults"]
fn long_run() {
    let shares = [
        (Stage::one_server as fn() -> Stage, 500_000, 500),
        (Stage::sentinel, 250_000, 250),
        (Stage::cluster, 250_000, 250),
    ];
    let reports = std::thread::scope(|threads| {
        let runs = shares.map(|(stage, calls, faults)| {
            let plan = Plan {
                calls,
                faults,
                pause: millis(1),
                ..Plan::short()
            };
            threads.spawn(move || run_every_fault(&stage(), &plan))
        });
        runs.map(|run| run.join().unwrap())
    });
    for (name, report) in ["One server", "Sentinel", "Cluster"].iter().zip(&reports) {
        println!("\n{name}: {report}");
    }
    reports.iter().for_each(assert_clean);
}
