//! A call through the attribute, on a thread of its own, whose body runs until it is told to end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use lockmacro_runtime::{LockError, Locker, distributed_lock};
use testkit::wait_until;
use tokio::sync::oneshot;

use super::clock::{Micros, PollTime, micros, now};
use super::{HOUR, millis};

/// By default it does not wait, and its `ttl` is an [`HOUR`].
#[derive(Clone)]
pub struct Call {
    locker: Locker,
    key: String,
    ttl: Duration,
    wait: Duration,
    fenced: bool,
}

#[derive(Default)]
struct Body {
    polled: PollTime,
    entered: AtomicU64,
    last_step: AtomicU64,
    fence: AtomicI64,
    may_end: AtomicBool,
}

/// A call under way. Dropping this drops its future.
pub struct Caller {
    body: Arc<Body>,
    thread: Option<JoinHandle<Option<Result<(), LockError>>>>,
    _interest: oneshot::Sender<()>,
}

impl Call {
    pub fn new(locker: &Locker, key: &str) -> Self {
        Self {
            locker: locker.clone(),
            key: key.to_owned(),
            ttl: HOUR,
            wait: Duration::ZERO,
            fenced: false,
        }
    }

    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Whether to ask for a fence, which takes a script in place of a plain `SET`.
    pub fn fenced(self, fenced: bool) -> Self {
        Self { fenced, ..self }
    }

    pub fn start(&self) -> Caller {
        self.spawn(Body::default())
    }

    /// Starts the call and waits until its body runs.
    #[track_caller]
    pub fn hold(&self) -> Caller {
        let mut caller = self.start();
        caller.await_entry();
        caller
    }

    /// Makes the call with a body that ends at once.
    #[track_caller]
    pub fn run(&self) -> Result<(), LockError> {
        let may_end = true.into();
        self.spawn(Body {
            may_end,
            ..Body::default()
        })
        .answer()
    }

    fn spawn(&self, body: Body) -> Caller {
        let body = Arc::new(body);
        let (call, shared) = (self.clone(), body.clone());
        let (_interest, abandoned) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_all().build().unwrap().block_on(async {
                tokio::select! {
                    answer = shared.polled.track(call.make(&shared)) => Some(answer),
                    _ = abandoned => None,
                }
            })
        });
        Caller {
            body,
            thread: Some(thread),
            _interest,
        }
    }

    async fn make(&self, body: &Body) -> Result<(), LockError> {
        if self.fenced {
            self.with_fence(body).await
        } else {
            self.without_fence(body).await
        }
    }

    #[distributed_lock(
        key = "<self.key>", ttl = self.ttl, wait = self.wait, cancel_grace = 0, locker = self.locker
    )]
    async fn without_fence(&self, body: &Body) -> Result<(), LockError> {
        body.run().await
    }

    #[distributed_lock(
        key = "<self.key>", ttl = self.ttl, wait = self.wait, cancel_grace = 0, locker = self.locker,
        lease = lease
    )]
    async fn with_fence(&self, body: &Body) -> Result<(), LockError> {
        body.fence.store(lease.fence(), SeqCst);
        body.run().await
    }
}

impl Body {
    async fn run(&self) -> Result<(), LockError> {
        self.entered.store(now(), SeqCst);
        while !self.may_end.load(SeqCst) {
            tokio::time::sleep(millis(5)).await;
            self.last_step.store(self.polled.get(), SeqCst);
        }
        Ok(())
    }
}

impl Caller {
    /// When the body started, if it has.
    pub fn entered(&self) -> Option<Micros> {
        Some(self.body.entered.load(SeqCst)).filter(|&time| time > 0)
    }

    #[track_caller]
    pub fn await_entry(&mut self) -> Micros {
        wait_until("the body starts", || {
            self.has_answered() || self.entered().is_some()
        });
        match self.entered() {
            Some(time) => time,
            None => panic!("the body never started: {:?}", self.answer()),
        }
    }

    /// The latest time at which the library still let the body run.
    pub fn last_step(&self) -> Micros {
        self.body.last_step.load(SeqCst)
    }

    /// Waits until the body has run for `time` more, or the call has ended.
    pub fn await_steps_for(&self, time: Duration) {
        let end = now() + micros(time);
        wait_until("the body runs on", || {
            self.last_step() > end || self.has_answered()
        });
    }

    pub fn fence(&self) -> i64 {
        self.body.fence.load(SeqCst)
    }

    pub fn has_answered(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for the call to end by itself.
    #[track_caller]
    pub fn answer(&mut self) -> Result<(), LockError> {
        wait_until("the call answers", || self.has_answered());
        let thread = self.thread.take().expect("a call answers once");
        thread.join().unwrap().expect("the future was not dropped")
    }

    /// Lets the body end, and waits for the answer.
    #[track_caller]
    pub fn finish(&mut self) -> Result<(), LockError> {
        self.body.may_end.store(true, SeqCst);
        self.answer()
    }
}
