//! Opening what a job has left in a directory, where any name may be a link to anywhere.

use std::fs::File;
use std::io;
use std::path::{Component, Path};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};

/// Opens `name` within `root` for reading. It follows no link, and waits for no FIFO.
pub fn open(root: &Path, name: &Path) -> io::Result<File> {
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let mut opened = nix::fcntl::open(root, flags | OFlag::O_DIRECTORY, Mode::empty())?;
    let mut parts = name.components().peekable();
    while let Some(part) = parts.next() {
        let Component::Normal(part) = part else { return Err(Errno::EINVAL.into()) };
        let kind = if parts.peek().is_some() { OFlag::O_DIRECTORY } else { OFlag::empty() };
        opened = openat(&opened, part, flags | kind, Mode::empty())?;
    }
    Ok(opened.into())
}

/// Opens the directory `name` within `root` in the same way, making what is missing of it.
pub fn make_directory(root: &Path, name: &Path, mode: u32) -> io::Result<File> {
    let flags = OFlag::O_NOFOLLOW | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let mut opened = nix::fcntl::open(root, flags, Mode::empty())?;
    for part in name.components() {
        let Component::Normal(part) = part else { return Err(Errno::EINVAL.into()) };
        // If it is not there after this, opening it fails too.
        let made = mkdirat(&opened, part, Mode::from_bits_truncate(mode));
        opened = openat(&opened, part, flags, Mode::empty())
            .map_err(|error| made.err().filter(|it| *it != Errno::EEXIST).unwrap_or(error))?;
    }
    Ok(opened.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_name_leads_out() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("root");
        std::fs::create_dir_all(root.join("sub")).unwrap();
        for name in ["outside", "root/sub/inside"] {
            std::fs::write(scratch.path().join(name), "").unwrap();
        }
        symlink("../outside", root.join("file")).unwrap();
        symlink("..", root.join("up")).unwrap();
        assert!(open(&root, "sub/inside".as_ref()).is_ok());
        for name in ["file", "up/outside", "../outside", "sub/../../outside", "/"] {
            assert!(open(&root, name.as_ref()).is_err(), "{name}");
        }
    }
}
