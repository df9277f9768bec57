//! What servers meet on real hosts.

use crate::tests;

tests! {}
