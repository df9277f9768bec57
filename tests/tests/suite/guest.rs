//! The library inside a program's process.

use crate::tests;

tests! {}
