//! S3, against a real server that the test starts on loopback.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use s3s::auth::SimpleAuth;
use s3s::service::S3ServiceBuilder;

use crate::{cupful, text, within};

const KEY: &str = "test-key";
const SECRET: &str = "test-secret-do-not-print";

struct Server {
    root: tempfile::TempDir,
    endpoint: String,
    /// So many of the next connections are dropped unanswered.
    to_drop: Arc<AtomicUsize>,
    _runtime: tokio::runtime::Runtime,
}

impl Server {
    fn start() -> Self {
        let (root, runtime, to_drop) = (
            tempfile::tempdir().unwrap(),
            tokio::runtime::Runtime::new().unwrap(),
            Arc::new(AtomicUsize::new(0)),
        );
        std::fs::create_dir(root.path().join("bucket")).unwrap();
        let mut service = S3ServiceBuilder::new(s3s_fs::FileSystem::new(root.path()).unwrap());
        service.set_auth(SimpleAuth::from_single(KEY, SECRET));
        let (service, listener, dropping) = (
            service.build(),
            runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap(),
            to_drop.clone(),
        );
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                if dropping.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
                    && socket.set_nodelay(true).is_ok()
                {
                    tokio::spawn(
                        Builder::new(TokioExecutor::new())
                            .serve_connection(TokioIo::new(socket), service.clone())
                            .into_owned(),
                    );
                }
            }
        });
        Self { root, endpoint, to_drop, _runtime: runtime }
    }

    fn command(&self, sql: &str) -> Command {
        let mut command = cupful();
        command.env_clear().envs([
            ("AWS_ENDPOINT_URL", &self.endpoint[..]),
            ("AWS_ACCESS_KEY_ID", KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AWS_REGION", "us-east-1"),
        ]);
        command.args(["-c", sql]);
        command
    }

    fn run(&self, sql: &str) -> String {
        within(64, &mut self.command(sql)).0
    }
}

#[test]
fn chunks_go_to_a_bucket_and_come_back_inside_the_budget() {
    let server = Server::start();
    let report = server.run("COPY (SELECT i, random() AS x, random() || 'text' AS s FROM range(3000000) t(i)) TO 's3://bucket/chunks' (FORMAT parquet, CHUNKS 4)");
    assert_eq!(report.lines().nth(4), Some("s3://bucket/chunks/part-00003.parquet,750000"));
    assert_eq!(
        server.run(
            "SELECT sum(i) AS total, count(s) AS n, max(x) < 1 AS small FROM 's3://bucket/chunks'"
        ),
        "total,n,small\n4499998500000,3000000,true\n"
    );
    server.run("COPY (SELECT i FROM 's3://bucket/chunks/*3.parquet') TO 's3://bucket/a b.csv'");
    assert_eq!(
        server.run("SELECT min(i) AS least, count(*) AS n FROM 's3://bucket/a b.csv'"),
        "least,n\n2250000,750000\n"
    );
}

#[test]
fn overwriting_replaces_everything_or_nothing() {
    let server = Server::start();
    let copy = |rows: &str, options: &str| {
        format!("COPY (SELECT {rows}) TO 's3://bucket/out' (FORMAT parquet, {options})")
    };
    server.run(&copy("i, 'a/' || i AS k FROM range(3) t(i)", "PARTITION_BY (k)"));
    for failing in [
        copy("1", "CHUNKS 1"),
        copy("1 // (500000 - i) FROM range(600000) t(i)", "ROWS_PER_FILE 100000, OVERWRITE"),
    ] {
        assert!(!server.command(&failing).output().unwrap().status.success());
        assert_eq!(server.run("FROM 's3://bucket/out/'"), "i,k\n0,a/0\n1,a/1\n2,a/2\n");
    }
    let is_upload =
        |entry: &std::fs::DirEntry| entry.file_name().to_string_lossy().starts_with(".upload");
    assert_eq!(server.root.path().read_dir().unwrap().flatten().filter(is_upload).count(), 0);
    server.run(&copy("9 AS i", "CHUNKS 1, OVERWRITE"));
    assert_eq!(server.run("FROM 's3://bucket/out'"), "i\n9\n");
}

#[test]
fn dropped_connections_are_retried_and_errors_keep_secrets() {
    let server = Server::start();
    server.run("COPY (SELECT 1 AS x) TO 's3://bucket/one.parquet'");
    server.to_drop.store(2, Relaxed);
    assert_eq!(
        (&server.run("FROM 's3://bucket/one.parquet'")[..], server.to_drop.load(Relaxed)),
        ("x\n1\n", 0)
    );
    let error = text(
        &server
            .command("FROM 's3://bucket/one.parquet'")
            .env("AWS_SECRET_ACCESS_KEY", "wrong-secret")
            .output()
            .unwrap()
            .stderr,
    );
    assert!(
        error.starts_with("error: s3://bucket/one.parquet: ")
            && !error.contains("wrong-secret")
            && !error.contains(KEY),
        "{error}"
    );
}
