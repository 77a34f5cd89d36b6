//! Production set-ups and faults, on real servers.

mod acl;
mod cluster;
mod defaults;
mod network;
mod replicas;
mod sentinel;
mod server;
mod suite;
mod support;
mod tls;
mod waiters;
