//! What the process itself takes of the budget, and the calls that differ between systems.

/// The C library, the main stack, the arguments and the SQL.
const RUNTIME_BYTES: usize = 3 << 20;
/// No run has been seen to touch more code than this, apart from S3's, which is charged when it is used.
const MAX_CODE_BYTES: usize = 9 << 20;

/// The most that the process needs outside the engine.
pub fn own_bytes() -> usize {
    RUNTIME_BYTES + code_bytes().map_or(MAX_CODE_BYTES, |bytes| bytes.min(MAX_CODE_BYTES))
}

/// The size of the executable as it is mapped, which leaves out its symbols.
fn code_bytes() -> Option<usize> {
    let (maps, path) =
        (std::fs::read_to_string("/proc/self/maps").ok()?, std::env::current_exe().ok()?);
    let size = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        Some(usize::from_str_radix(end, 16).ok()? - usize::from_str_radix(start, 16).ok()?)
    };
    maps.lines()
        .filter(|line| line.ends_with(&*path.to_string_lossy()))
        .map(size)
        .sum::<Option<usize>>()
        .filter(|&bytes| bytes > 0)
}

/// Unlike `getrusage`, this is not inherited from the parent process.
pub fn peak_rss_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}

/// Makes the C allocator return large blocks at once, where by default it learns to keep them.
pub fn limit_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call takes no pointers, and no other thread is running yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
    }
}
