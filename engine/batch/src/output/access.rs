//! Who may read a file. On Windows a new file has the rights of its folder.

use std::fs::{File, OpenOptions, Permissions};
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(not(unix), allow(dead_code))]
pub enum Readers {
    #[default]
    All,
    Group(u32),
    Owner,
}

impl Readers {
    /// Those who may read both.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::All, readers) | (readers, Self::All) => readers,
            _ if self == other => self,
            _ => Self::Owner,
        }
    }

    /// Of a file or a folder. A pipe's mode says nothing about what flows through it.
    pub fn of(path: &Path) -> Self {
        match path.metadata() {
            #[cfg(unix)]
            Ok(it) if it.is_file() || it.is_dir() => match (it.mode() >> if it.is_dir() { 0 } else { 2 }) & 0o11 {
                0o11 => Self::All,
                0o10 => Self::Group(it.gid()),
                _ => Self::Owner,
            },
            _ => Self::All,
        }
    }

    /// For reading and writing a file that may be new. Its group is known only then, so [`Self::restrict`] must follow.
    pub fn options(self) -> OpenOptions {
        let mut options = File::options();
        options.read(true).write(true);
        #[cfg(unix)]
        options.mode(0o666 & self.mask(None));
        options
    }

    /// Gives `file` these permissions or leaves it its own, less those of anyone else.
    ///
    /// That cannot be done to another user's file, nor on a file system that has no modes.
    pub fn restrict(self, file: &File, permissions: Option<Permissions>) {
        #[cfg(unix)]
        let permissions = file.metadata().ok().map(|own| {
            Permissions::from_mode(permissions.map_or(own.mode(), |it| it.mode()) & self.mask(Some(own.gid())))
        });
        let _ = permissions.map(|permissions| file.set_permissions(permissions));
    }

    #[cfg(unix)]
    fn mask(self, group: Option<u32>) -> u32 {
        match self {
            Self::All => 0o777,
            Self::Group(own) if group.is_none_or(|group| group == own) => 0o770,
            Self::Group(_) | Self::Owner => 0o700,
        }
    }
}
