//! Finds the commands in what a client sends.

use std::ops::Range;

/// The first whole request in a buffer.
pub(super) struct Request {
    pub length: usize,
    /// Where the command's name is; empty for bytes that are not a command.
    pub name: Range<usize>,
}

impl Request {
    /// `None` until the whole request has arrived.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if *bytes.first()? != b'*' {
            // A replica sends bare line ends while it loads a snapshot.
            return Some(Self {
                length: 1,
                name: 0..0,
            });
        }
        let (arguments, mut length) = header(bytes, 0)?;
        let mut name = None;
        for _ in 0..arguments {
            let (size, start) = header(bytes, length)?;
            name.get_or_insert(start..start + size);
            length = start + size + 2;
        }
        (length <= bytes.len()).then(|| Self {
            length,
            name: name.unwrap_or_default(),
        })
    }
}

/// The number in the `*3\r\n` or `$3\r\n` at `start`, and where the next item begins.
fn header(bytes: &[u8], start: usize) -> Option<(usize, usize)> {
    let rest = bytes.get(start + 1..)?;
    let digits = rest.iter().position(|&byte| byte == b'\r')?;
    let number = str::from_utf8(&rest[..digits]).ok()?.parse().ok()?;
    Some((number, start + digits + 3))
}
