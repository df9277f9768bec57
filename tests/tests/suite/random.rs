//! The random-program tester.

use crate::tests;

tests! {}
