//! How sessions begin and end.

use crate::tests;

tests! {}
