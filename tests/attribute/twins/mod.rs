//! Every test here runs twice from one source: with the attribute, and with an inert one. So each
//! expectation is what plain Rust does.

#![allow(clippy::duplicate_mod)]

#[path = "."]
mod locked {
    use lockmacro_runtime::distributed_lock;

    const LOCKED: bool = true;

    mod drops;
    mod futures;
    mod macros;
    mod returns;
    mod signatures;
}

// Some parameters are there only for the key.
#[allow(unused_variables)]
#[path = "."]
mod plain {
    use attribute_compat::inert as distributed_lock;

    const LOCKED: bool = false;

    mod drops;
    mod futures;
    mod macros;
    mod returns;
    mod signatures;
}
