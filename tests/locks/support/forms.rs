//! The six ways to take a lock, behind one blocking signature.

use super::*;

pub type Body<'a> = &'a dyn Fn(&Lease);
pub type Outcome = Result<(), LockError>;

pub struct Form {
    pub name: &'static str,
    pub lock: Lock,
    pub run: fn(Lock, Body) -> Outcome,
}

impl Form {
    /// Runs `body` under the lock on a new thread, so the caller may be inside a runtime.
    pub fn call(&self, locker: &Locker, body: impl Fn(&Lease) + Sync) -> Outcome {
        on_other_thread(|| locker.scope_blocking(|| (self.run)(self.lock.clone(), &body)))
    }
}

/// The forms that are not the attribute.
pub fn builder_forms(lock: &Lock) -> [Form; 4] {
    let form = |name, run| Form {
        name,
        lock: lock.clone(),
        run,
    };
    [
        form("closure", |lock, body| {
            block_on(lock.run(|lease| async move { body(&lease) }))
        }),
        form("blocking closure", |lock, body| {
            lock.run_blocking(|lease| body(&lease))
        }),
        form("guard", |lock, body| {
            block_on(async {
                let guard = lock.acquire().await?;
                body(&guard);
                guard.release().await
            })
        }),
        form("blocking guard", |lock, body| {
            let guard = lock.acquire_blocking()?;
            body(&guard);
            guard.release()
        }),
    ]
}

/// Every form of one lock, given as the attribute's options and as the equal [`Lock`].
macro_rules! every_form {
    (($($options:tt)*), $lock:expr) => {{
        use $crate::support::forms::{Body, Form, Outcome, builder_forms};

        #[distributed_lock($($options)*, lease = lease)]
        async fn attribute(body: Body<'_>) -> Outcome {
            body(&lease);
            Ok(())
        }

        #[distributed_lock($($options)*, lease = lease)]
        fn sync_attribute(body: Body<'_>) -> Outcome {
            body(&lease);
            Ok(())
        }

        let lock: Lock = $lock;
        let mut forms = Vec::from(builder_forms(&lock));
        forms.push(Form {
            name: "attribute",
            lock: lock.clone(),
            run: |_, body| block_on(attribute(body)),
        });
        forms.push(Form {
            name: "sync attribute",
            lock,
            run: |_, body| sync_attribute(body),
        });
        forms
    }};
}
pub(crate) use every_form;
