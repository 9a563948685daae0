//! Catches memory that grows with the data outside the pool. The pool's pages do not come from the
//! allocator, so a counting allocator sees only the rest. It is global, hence a binary of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cupful::{Format, Session};

/// What a session sets aside for plans, page lists and the like.
const ALLOWED_BYTES: usize = 2 << 20;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // The pool's small blocks come from here too, already charged. Only they have this alignment.
        if layout.align() != 16 || layout.size() > 2048 {
            PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        }
        // SAFETY: the caller's promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        if layout.align() != 16 || layout.size() > 2048 {
            LIVE.fetch_sub(layout.size(), Relaxed);
        }
        // SAFETY: the caller's promises.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn nothing_grows_outside_the_pool() {
    let (session, folder) = (
        Session::builder().memory(32 << 20).threads(2).open().unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let rows =
        "SELECT i, i * 7919 % 1000003 AS k, 'some longer text ' || i AS s FROM range(3000000) t(i)";
    session.register("t", &path("t.parquet"));
    let (csv, parquet) = (path("t.csv"), path("t.parquet"));
    for sql in [
        &format!("COPY ({rows}) TO '{csv}'; COPY (FROM '{csv}') TO '{parquet}'")[..],
        "FROM t ORDER BY k",
        "SELECT s, count(*) FROM t GROUP BY s",
        "SELECT k, count(DISTINCT s), median(i) FROM t GROUP BY k",
        "SELECT a.s, b.s FROM t a FULL JOIN t b ON a.i = b.k",
        "SELECT count(*) FROM t a JOIN t b ON a.i BETWEEN b.k AND b.k + 1",
        "SELECT lag(s) OVER (PARTITION BY k ORDER BY i), median(k) OVER (ORDER BY i ROWS 500000 PRECEDING) FROM t",
    ] {
        let before = LIVE.load(Relaxed);
        PEAK.store(before, Relaxed);
        session.sql(sql).unwrap().write_to(std::io::sink(), Format::Csv).unwrap();
        let growth = PEAK.load(Relaxed) - before;
        assert!(growth < ALLOWED_BYTES, "{growth} bytes: {sql}");
    }
    let repeat = |count| {
        (0..count).for_each(|_| {
            assert_eq!(
                session
                    .sql("SELECT i % 3, max(i) FROM range(20000) t(i) GROUP BY 1")
                    .unwrap()
                    .rows()
                    .unwrap()
                    .len(),
                3
            )
        })
    };
    repeat(100);
    let before = LIVE.load(Relaxed);
    repeat(1000);
    assert!(LIVE.load(Relaxed) < before + 8192 && session.used_bytes().0 == 0);
}
