//! The twin tests once more in edition 2021, and the attribute under a route attribute.

mod routes;
#[path = "../../../support.rs"]
mod support;
#[path = "../../../twins/mod.rs"]
mod twins;

const EDITION: u16 = 2021;
