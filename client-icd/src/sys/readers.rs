//! The permissions of the files that TeleCL writes.

/// Who may read a file that `replace_file` writes.
#[derive(Clone, Copy)]
pub enum Readers {
    Owner,
    All,
    /// Those who could before, or all if the file is new.
    Unchanged,
}
