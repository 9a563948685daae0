//! Paths that name a stream, whose bytes cannot be taken back: a pipe, a device or an open descriptor.

use std::fs::File;
use std::path::Path;

use cupful_column::{Error, Result};

use crate::output::folder_of;

const MAX_LINKS: usize = 40;

/// The descriptor that a path such as `/dev/stdout` leads to.
fn descriptor_of(path: &str) -> Option<i32> {
    let links = std::iter::successors(Some(Path::new(path).to_owned()), |link| {
        Some(folder_of(link).join(link.read_link().ok()?))
    });
    let descriptors = std::fs::canonicalize("/dev/fd").ok()?;
    let is_descriptor =
        |link: &Path| folder_of(link).canonicalize().is_ok_and(|folder| folder == descriptors);
    links.take(MAX_LINKS).find(|link| is_descriptor(link))?.file_name()?.to_str()?.parse().ok()
}

pub fn is_standard_output(path: &str) -> bool {
    descriptor_of(path) == Some(1)
}

/// Gives `None` for an ordinary file, or a path where there is nothing yet.
pub fn open_stream(path: &str) -> Result<Option<File>> {
    let stream = match descriptor_of(path) {
        #[cfg(unix)]
        Some(descriptor) => duplicate(descriptor),
        _ if std::fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) => {
            File::options().write(true).open(path)
        }
        _ => return Ok(None),
    };
    stream.map(Some).map_err(|cause| Error::io(path, cause))
}

/// Opening its file afresh would lose the position, and write over what the file holds.
#[cfg(unix)]
fn duplicate(descriptor: i32) -> std::io::Result<File> {
    // SAFETY: the call takes any number, and what it returns is a new descriptor that nothing else owns.
    unsafe {
        match libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) {
            -1 => Err(std::io::Error::last_os_error()),
            copy => Ok(std::os::fd::FromRawFd::from_raw_fd(copy)),
        }
    }
}
