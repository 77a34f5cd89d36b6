//! What is measured. The recorder is global, so each test has a process of its own.

use std::collections::BTreeMap;

use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};

use crate::support::*;

struct Recorded {
    snapshotter: Snapshotter,
    /// The total of a counter or gauge, or the samples of a histogram, by name and label values.
    series: BTreeMap<String, Vec<f64>>,
}

impl Recorded {
    fn install() -> Recorded {
        let recorder = DebuggingRecorder::new();
        let snapshotter = recorder.snapshotter();
        recorder.install().unwrap();
        Recorded {
            snapshotter,
            series: BTreeMap::new(),
        }
    }

    /// A snapshot holds only what has changed since the last.
    fn samples(&mut self, name: &str) -> Vec<f64> {
        for (key, _, _, value) in self.snapshotter.snapshot().into_vec() {
            let labels = key.key().labels();
            let labels: String = labels
                .map(|l| format!(" {}={}", l.key(), l.value()))
                .collect();
            let series = self.series.entry(format!("{}{labels}", key.key().name()));
            series.or_default().extend(match value {
                DebugValue::Counter(count) => vec![count as f64],
                DebugValue::Gauge(change) => vec![change.0],
                DebugValue::Histogram(samples) => samples.iter().map(|sample| sample.0).collect(),
            });
        }
        let found = self.series.get(name).cloned();
        found.unwrap_or_else(|| panic!("no {name} in {:#?}", self.series.keys()))
    }

    fn total(&mut self, name: &str) -> f64 {
        self.samples(name).iter().sum()
    }

    fn held_and_waiting(&mut self) -> [f64; 2] {
        ["held", "waiting"].map(|gauge| self.total(&format!("lockmacro_{gauge} key=goods_<id>")))
    }
}

#[distributed_lock(key = "goods_<id>", wait = wait, max_hold = 60, cancel_grace = 0)]
async fn buy(id: u32, wait: u64, work: u64) -> Result<(), LockError> {
    sleep(Duration::from_secs(work)).await;
    Ok(())
}

fn start() -> (Recorded, Locker) {
    tokio::time::pause();
    let locker = Locker::memory();
    locker.install().unwrap();
    (Recorded::install(), locker)
}

#[test]
fn outcomes_are_counted_by_template_and_never_by_value() {
    in_own_process(&[], async || {
        let (mut recorded, locker) = start();

        let (bought, busy) = tokio::join!(buy(4711, 0, 1), buy(4711, 0, 1));
        bought.unwrap();
        expect_error(Busy, busy);
        buy(4712, 0, 1).await.unwrap();
        expect_error(Lost, buy(4713, 0, 100).await);
        touch(Lock::new("goods_4714")).await.unwrap();
        touch(Lock::new("goods_4715").label("goods")).await.unwrap();
        refused(Invalid, Lock::new("goods_4716").label("goods").ttl(0)).await;
        tokio::time::timeout(SECOND, buy(4718, 0, 5))
            .await
            .unwrap_err();
        locker.simulate_outage(true);
        expect_error(Unavailable, buy(4717, 0, 1).await);

        let counts = [
            ("goods_<id>", "ok", 2.0),
            ("goods_<id>", "busy", 1.0),
            ("goods_<id>", "lost", 1.0),
            ("goods_<id>", "unavailable", 1.0),
            ("goods_<id>", "cancelled", 1.0),
            ("goods", "ok", 1.0),
            ("goods", "invalid", 1.0),
        ];
        for (key, outcome, count) in counts {
            let name = format!("lockmacro_calls_total key={key} outcome={outcome}");
            assert_eq!(recorded.total(&name), count, "{name}");
        }
        assert!(recorded.series.keys().all(|name| !name.contains("471")));
    });
}

#[test]
fn wait_and_hold_times_are_recorded_in_seconds() {
    in_own_process(&[], async || {
        let (mut recorded, _locker) = start();

        tokio::try_join!(buy(7, 0, 5), buy(7, 10, 2)).unwrap();

        let mut seconds = |histogram| -> Vec<f64> {
            let samples = recorded.samples(&format!("lockmacro_{histogram} key=goods_<id>"));
            samples.into_iter().map(f64::round).collect()
        };
        assert_eq!(seconds("wait_seconds"), [0.0, 5.0]);
        assert_eq!(seconds("hold_seconds"), [5.0, 2.0]);
    });
}

#[test]
fn gauges_follow_holders_and_waiters_however_they_end() {
    in_own_process(&[], async || {
        let (mut recorded, _locker) = start();
        let calls = [
            buy(1, 0, 100),
            buy(2, 0, 5),
            buy(1, 3, 1),
            buy(1, 100, 1),
            buy(2, 100, 100),
        ];
        let mut calls = Box::pin(join_all(calls));

        drive(&mut calls, sleep(SECOND)).await;
        assert_eq!(recorded.held_and_waiting(), [2.0, 3.0]);

        drive(&mut calls, sleep(9 * SECOND)).await;
        assert_eq!(recorded.held_and_waiting(), [2.0, 1.0]);

        drop(calls);
        sleep(SECOND).await;
        assert_eq!(recorded.held_and_waiting(), [0.0, 0.0]);
    });
}
