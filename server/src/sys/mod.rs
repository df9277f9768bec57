//! All that is particular to Linux.
