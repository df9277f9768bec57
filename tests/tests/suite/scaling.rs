//! Costs that must not grow with what a program holds.

use crate::tests;

tests! {}
