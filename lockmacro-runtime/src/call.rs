//! The caller's side of one call in the table. Dropping it at any stage gives everything back.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::task::coop;

use crate::clock::Time;
use crate::engine::Engine;
use crate::observe::Meter;
use crate::store::{Key, Via};
use crate::table::{CallId, Signal, Table};
use crate::{Lease, Lock, LockError, scope};

pub struct Call {
    pub lease: Lease,
    pub finishes_on_loss: bool,
    cancel_grace: Time,
    via: Via,
    /// The calls that this one re-enters. It has their leases only while it is polled inside them.
    parents: Box<[CallId]>,
    key: Key,
    meter: Meter,
    stage: Stage,
}

type Started = Poll<Result<(), LockError>>;

#[derive(PartialEq)]
enum Stage {
    Open,
    Finished,
    Removed,
}

/// Whether a call shares the lease of an enclosing body with the same key.
#[derive(Clone, Copy, PartialEq)]
pub enum Reentry {
    Allowed,
    /// A guard can be moved anywhere, so it neither inherits a lock nor passes one on.
    Never,
}

/// Blocks the thread, inside a runtime too, where tokio would otherwise ask the task to yield.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(coop::unconstrained(future))
}

impl Call {
    /// Queues for the lock, and is ready when the body may start.
    pub fn acquire(
        lock: Lock,
        reentry: Reentry,
        via: Via,
    ) -> impl Future<Output = Result<Box<Call>, LockError>> {
        let (mut lock, mut call) = (Some(lock), None::<Box<Call>>);
        poll_fn(move |context| {
            // A caller that loops over instant answers must not starve the holder.
            let budget = ready!(coop::poll_proceed(context));
            // A nested call that has left its holder, by being spawned, starts over on its own.
            drop(call.take_if(|call| !call.is_inside_parents()));
            let started = match &mut call {
                Some(call) => call.poll_start(context),
                None => {
                    let asked = lock.take().expect("it is kept for a nested call");
                    match Call::begin(&asked, reentry, via, context) {
                        Ok((new, started)) => {
                            lock = (!new.parents.is_empty()).then_some(asked);
                            call = Some(new);
                            started
                        }
                        Err(error) => Poll::Ready(Err(error)),
                    }
                }
            };
            let started = ready!(started);
            budget.made_progress();
            Poll::Ready(started.map(|()| call.take().expect("it has just started")))
        })
    }

    fn begin(
        lock: &Lock,
        reentry: Reentry,
        via: Via,
        context: &mut Context,
    ) -> Result<(Box<Call>, Started), LockError> {
        let refuse = |error: LockError| {
            Meter::begin(lock.0.label, 0).ended(error.key(), Some(&error), 0);
            error
        };
        let engine = lock.checked_locker().map_err(refuse)?.0;
        let enclosing = scope::enclosing(&engine);
        let signal = Arc::new(Signal::default());
        signal.waker.register(context.waker());
        let (id, parents, started, now) = engine
            .call(via, Some(&signal), |table, now| {
                let reenters = reentry == Reentry::Allowed;
                let id = table.begin(&lock.0.request, &enclosing, reenters, signal.clone())?;
                let parents = if enclosing.is_empty() {
                    Box::default()
                } else {
                    table.parents(id).into()
                };
                Ok((id, parents, table.try_start(id), now))
            })
            .map_err(refuse)?;
        let mut call = Box::new(Call {
            lease: Lease {
                engine,
                call: id,
                signal,
            },
            finishes_on_loss: lock.0.finishes_on_loss,
            cancel_grace: lock.0.cancel_grace,
            via,
            parents,
            key: lock.0.request.keys[0].clone(),
            meter: Meter::begin(lock.0.label, now),
            stage: Stage::Open,
        });
        let started = call.note_start(started, now, context);
        Ok((call, started))
    }

    fn poll_start(&mut self, context: &mut Context) -> Started {
        let (mut has_started, signal) = (false, &self.lease.signal);
        signal.waker.register(context.waker());
        let now = match signal.result() {
            Some(_) => self.engine().now(),
            None => self.tell(self.via, |table, id| has_started = table.try_start(id)),
        };
        self.note_start(has_started, now, context)
    }

    fn note_start(&mut self, has_started: bool, now: Time, context: &mut Context) -> Started {
        let started = has_started
            .then_some(Ok(()))
            .or_else(|| self.lease.signal.result());
        match &started {
            Some(Ok(())) => self.meter.started(&self.key, now),
            Some(Err(error)) => self.note_end(Some(error), now),
            None if self.via == Via::Thread && self.engine().skip_paused_time() => {
                context.waker().wake_by_ref();
            }
            None => {}
        }
        started.map_or(Poll::Pending, Poll::Ready)
    }

    /// Releases the lock, and is ready when that is done. An error says that the lease was lost.
    pub fn poll_release(&mut self, context: &mut Context) -> Poll<Result<(), LockError>> {
        let is_open = std::mem::replace(&mut self.stage, Stage::Finished) == Stage::Open;
        let finished_at = is_open.then(|| self.tell(self.via, Table::finish));
        let result = ready!(self.lease.signal.poll_result(context));
        // Only a thread's own round trip can have taken time since.
        let now = match finished_at {
            Some(now) if self.via != Via::Thread => now,
            _ => self.engine().now(),
        };
        self.note_end(result.as_ref().err(), now);
        Poll::Ready(if self.finishes_on_loss {
            Ok(())
        } else {
            result
        })
    }

    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    pub fn release_blocking(&mut self) -> Result<(), LockError> {
        block_on(poll_fn(|context| self.poll_release(context)))
    }

    /// Gives the table an input about this call, and returns the time.
    fn tell(&self, via: Via, input: impl FnOnce(&mut Table, CallId)) -> Time {
        let Lease {
            engine,
            call,
            signal,
        } = &self.lease;
        engine.call(via, Some(signal), |table, now| {
            input(table, *call);
            now
        })
    }

    fn note_end(&mut self, error: Option<&LockError>, now: Time) {
        self.stage = Stage::Removed;
        self.meter.ended(&self.key, error, now);
    }

    /// Whether the body may be polled now. If so, the context is woken when that changes.
    pub fn may_run(&self, context: &Context) -> bool {
        self.lease.signal.waker.register(context.waker());
        let reason = match self.is_inside_parents() {
            true if self.lease.is_held() => return true,
            true => "it ran out",
            false => "the nested call was moved out of the call that holds the lock",
        };
        if self.lease.signal.deadline() > 0 {
            self.tell(self.via, |table, id| table.revoke(id, reason));
        }
        self.finishes_on_loss
    }

    fn is_inside_parents(&self) -> bool {
        self.parents.is_empty() || {
            let enclosing = scope::enclosing(self.engine());
            self.parents.iter().all(|parent| enclosing.contains(parent))
        }
    }

    pub fn inside<R>(&self, body: impl FnOnce() -> R) -> R {
        scope::inside(self.engine(), self.lease.call, body)
    }

    fn engine(&self) -> &Arc<Engine> {
        &self.lease.engine
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.stage != Stage::Removed {
            let now = self.tell(Via::Keeper, |table, id| {
                table.abandon(id, self.cancel_grace)
            });
            self.meter.cancelled(&self.key, now);
        }
    }
}
