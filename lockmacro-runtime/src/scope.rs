//! What a call inherits from its surroundings: the locker, and the locks that it may re-enter.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use crate::engine::Engine;
use crate::table::CallId;
use crate::{LockError, Locker};

tokio::task_local! {
    pub static SCOPED: Locker;
}
pub static INSTALLED: OnceLock<Locker> = OnceLock::new();

pub fn current_locker() -> Result<Locker, LockError> {
    static FROM_ENVIRONMENT: OnceLock<Locker> = OnceLock::new();
    if let Ok(locker) = SCOPED.try_with(Locker::clone) {
        return Ok(locker);
    }
    if let Some(locker) = INSTALLED.get().or(FROM_ENVIRONMENT.get()) {
        return Ok(locker.clone());
    }
    let url = std::env::var_os("LOCKMACRO_URL").unwrap_or_default();
    let url = url.to_string_lossy();
    if url.trim().is_empty() {
        return Err(LockError::bad_setting(
            "no store is set; set LOCKMACRO_URL (as in redis://localhost:6379), or call \
             `Locker::new(url)?.install()` at start-up",
        ));
    }
    let locker = Locker::new(&url).map_err(|error| error.caused_by("LOCKMACRO_URL"))?;
    Ok(FROM_ENVIRONMENT.get_or_init(|| locker).clone())
}

/// A locked body that is on this thread's stack right now.
struct Frame {
    engine: *const Engine,
    call: CallId,
    /// A sync body may run a runtime, whose tasks are then on the same stack but not inside it.
    task: Option<tokio::task::Id>,
}

thread_local!(static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) });

/// Runs `body`, a sync body or one poll of an async one, as part of `call`.
pub fn inside<R>(engine: &Arc<Engine>, call: CallId, body: impl FnOnce() -> R) -> R {
    struct Pop;
    impl Drop for Pop {
        fn drop(&mut self) {
            let _thread_is_ending = FRAMES.try_with(|frames| frames.borrow_mut().pop());
        }
    }
    let (engine, task) = (Arc::as_ptr(engine), tokio::task::try_id());
    let push =
        |frames: &RefCell<Vec<Frame>>| frames.borrow_mut().push(Frame { engine, call, task });
    let _pop = FRAMES.try_with(push).map(|()| Pop);
    body()
}

/// The calls of `engine` that the running code is part of, innermost first.
pub fn enclosing(engine: &Arc<Engine>) -> SmallVec<[CallId; 4]> {
    let collect = |frames: &RefCell<Vec<Frame>>| {
        let is_ours = |frame: &&Frame| {
            frame.engine == Arc::as_ptr(engine) && frame.task == tokio::task::try_id()
        };
        frames
            .borrow()
            .iter()
            .rev()
            .filter(is_ours)
            .map(|frame| frame.call)
            .collect()
    };
    FRAMES.try_with(collect).unwrap_or_default()
}
