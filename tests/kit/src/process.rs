//! Child processes that take signals, talk in lines and never outlive the test.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, mpsc};

use rustix::process::{Pid, kill_process};

use crate::{PATIENCE, wait_for};

const WORKER_INPUT: &str = "TESTKIT_WORKER_INPUT";

/// What [`Process::worker`] passed to this process, or `None` in an ordinary test run.
pub fn worker_input() -> Option<String> {
    std::env::var(WORKER_INPUT).ok()
}

/// A signal for [`Process::signal`].
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// SIGKILL.
    Kill,
    /// SIGSTOP.
    Stop,
    /// SIGCONT.
    Cont,
    /// SIGTERM.
    Term,
}

/// A child process, killed on drop and also when the test process dies.
pub struct Process {
    child: Child,
    /// A shell that kills the child once its input closes, as it does however this process ends.
    watchdog: Child,
    lines: Mutex<mpsc::Receiver<String>>,
    status: Option<ExitStatus>,
}

impl Process {
    /// Starts `command` with its input and output piped; its standard error is left as set.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self::try_spawn(command).unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
    }

    pub(crate) fn try_spawn(command: &mut Command) -> io::Result<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let watchdog = Command::new("sh")
            .args(["-c", "read _; kill -9 $0", &child.id().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let output = BufReader::new(child.stdout.take().expect("output is piped"));
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Ok(Self {
            child,
            watchdog,
            lines: Mutex::new(lines),
            status: None,
        })
    }

    /// Runs the test with the full name `test` (ignored or not) in a new copy of this test binary,
    /// where [`worker_input`] returns `input`.
    ///
    /// The test harness prints lines of its own, so read with [`Process::expect`].
    pub fn worker(test: &str, input: &str) -> Self {
        Self::spawn(&mut Self::worker_command(test, input))
    }

    /// The command that [`Process::worker`] runs, to be adjusted and given to [`Process::spawn`].
    pub fn worker_command(test: &str, input: &str) -> Command {
        let mut command = Command::new(std::env::current_exe().expect("the test binary's path"));
        command.args([
            test,
            "--exact",
            "--include-ignored",
            "--nocapture",
            "--quiet",
        ]);
        command.env(WORKER_INPUT, input);
        command
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends `signal`, unless the process has been waited for and its id may be another's.
    pub fn signal(&self, signal: Signal) {
        let signal = match signal {
            Signal::Kill => rustix::process::Signal::KILL,
            Signal::Stop => rustix::process::Signal::STOP,
            Signal::Cont => rustix::process::Signal::CONT,
            Signal::Term => rustix::process::Signal::TERM,
        };
        if self.status.is_none() {
            kill_process(Pid::from_child(&self.child), signal).expect("signal a child");
        }
    }

    /// Sends SIGKILL and waits for the end. Lines already printed can still be read.
    pub fn kill(&mut self) {
        self.signal(Signal::Kill);
        self.wait();
    }

    /// The exit status, if the process has ended.
    pub fn try_wait(&mut self) -> Option<ExitStatus> {
        self.status = self.child.try_wait().expect("a child's status");
        if self.status.is_some() {
            _ = self.watchdog.kill();
            _ = self.watchdog.wait();
        }
        self.status
    }

    /// Waits for the process to end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a child process ends", || self.try_wait())
    }

    /// Writes one line to the process's input.
    pub fn send(&self, line: &str) {
        let mut input = self.child.stdin.as_ref().expect("input is open");
        writeln!(input, "{line}").expect("write to a child");
    }

    /// Closes the process's input.
    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    /// The next line of output, or `None` at its end.
    #[track_caller]
    pub fn read_line(&self) -> Option<String> {
        let line = self.lines.lock().unwrap().recv_timeout(PATIENCE);
        assert!(
            line != Err(mpsc::RecvTimeoutError::Timeout),
            "process {} prints nothing",
            self.pid()
        );
        line.ok()
    }

    /// The next line of output, if one is waiting.
    pub fn try_read_line(&self) -> Option<String> {
        self.lines.lock().unwrap().try_recv().ok()
    }

    /// Skips to the next line that starts with `prefix`, and returns the rest of it, trimmed.
    #[track_caller]
    pub fn expect(&self, prefix: &str) -> String {
        let mut skipped = Vec::new();
        while let Some(line) = self.read_line() {
            match line.strip_prefix(prefix) {
                Some(rest) => return rest.trim().to_owned(),
                None => skipped.push(line),
            }
        }
        panic!(
            "process {} ended without printing {prefix:?}, after {skipped:#?}",
            self.pid()
        );
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The watchdog goes first, so that it never signals an id that has been given back.
        for process in [&mut self.watchdog, &mut self.child] {
            _ = process.kill();
            _ = process.wait();
        }
    }
}
