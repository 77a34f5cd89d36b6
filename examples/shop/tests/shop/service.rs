//! Running copies of the shop, and HTTP requests to them.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use testkit::{PATIENCE, Process};

pub struct Service {
    pub process: Process,
    address: String,
}

impl Service {
    /// Starts the shop with these environment variables and no others.
    pub fn start(settings: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_shop"));
        command
            .env_clear()
            .env("SHOP_ADDRESS", "127.0.0.1:0")
            .envs(settings.iter().copied());
        let process = Process::spawn(&mut command);
        let address = log_after(&process, "listening on ");
        Self { process, address }
    }

    pub fn get(&self, path: &str) -> Request {
        self.send("GET", path)
    }

    pub fn post(&self, path: &str) -> Request {
        self.send("POST", path)
    }

    /// Sends a purchase and returns once it holds the lock and has read the stock.
    pub fn begin_purchase(&self) -> Request {
        while self.process.try_read_line().is_some() {}
        let request = self.post("/buy/1");
        log_after(&self.process, "taking payment");
        request
    }

    fn send(&self, method: &str, path: &str) -> Request {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
            .write_all(format!("{method} {path} HTTP/1.0\r\n\r\n").as_bytes())
            .unwrap();
        Request(stream)
    }
}

/// The rest of the next log line that contains `text`.
fn log_after(process: &Process, text: &str) -> String {
    std::iter::from_fn(|| process.read_line())
        .find_map(|line| Some(line.split_once(text)?.1.to_owned()))
        .unwrap_or_else(|| panic!("the shop ended without logging {text:?}"))
}

/// A request that has been sent. Dropping it hangs up.
pub struct Request(TcpStream);

impl Request {
    /// The status and the body, as in `409 sold out`.
    pub fn answer(mut self) -> String {
        let mut response = String::new();
        self.0.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").expect("an HTTP response");
        format!("{} {}", head.split(' ').nth(1).unwrap(), body.trim_end())
    }
}

/// Sends `count` requests at once, spread over `copies`, and counts the answers by status.
pub fn crowd(copies: &[Service], path: &str, count: usize) -> BTreeMap<u16, usize> {
    let requests: Vec<_> = copies
        .iter()
        .cycle()
        .take(count)
        .map(|copy| copy.post(path))
        .collect();
    let mut statuses = BTreeMap::new();
    for request in requests {
        *statuses
            .entry(request.answer()[..3].parse().unwrap())
            .or_default() += 1;
    }
    statuses
}
