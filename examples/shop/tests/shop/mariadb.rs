//! A real MariaDB with one empty database.

use std::fs;
use std::process::Command;

use sqlx::{Connection, MySqlConnection};
use tempfile::TempDir;
use testkit::{Port, Process, wait_until};

pub struct MariaDb {
    _process: Process,
    port: Port,
    _folder: TempDir,
}

impl MariaDb {
    pub fn start() -> Self {
        let (folder, port) = (TempDir::with_prefix("shop-").unwrap(), Port::reserve());
        // A folder is a database, and without grant tables the server needs no installation step.
        fs::create_dir(folder.path().join("shop")).unwrap();
        let log = folder.path().join("log");
        let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
        let mut process = Process::spawn(
            Command::new("mariadbd")
                .env("PATH", path)
                .args([
                    "--no-defaults",
                    "--skip-grant-tables",
                    "--skip-name-resolve",
                    "--user=root",
                ])
                .args([
                    "--bind-address=127.0.0.1",
                    "--socket=socket",
                    "--innodb-log-file-size=8M",
                ])
                .arg(format!("--port={}", port.number()))
                .arg(format!("--datadir={}", folder.path().display()))
                .arg(format!("--tmpdir={}", folder.path().display()))
                .stderr(fs::File::create(&log).unwrap()),
        );
        wait_until("MariaDB is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(process.try_wait().is_none(), "MariaDB ended:\n{log}");
            log.contains("ready for connections")
        });
        Self {
            _process: process,
            port,
            _folder: folder,
        }
    }

    pub fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/shop", self.port.number())
    }

    /// The first column of each row.
    pub fn numbers(&self, sql: &'static str) -> Vec<i64> {
        block_on(async {
            let mut connection = MySqlConnection::connect(&self.url()).await.unwrap();
            sqlx::query_scalar(sql)
                .fetch_all(&mut connection)
                .await
                .unwrap()
        })
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.unwrap().block_on(future)
}
