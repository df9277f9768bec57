//! Builds whose headers only the client has.

use crate::tests;

tests! {}
