//! A worker's life as the front sees it: its launch, the time as a spare, its reports and requests, and its end.

mod ending;
mod launcher;
mod reports;
mod requests;
mod spares;
mod starts;
mod trimmer;

pub use launcher::Launcher;
pub use spares::Spares;
pub use starts::record_start;
pub use trimmer::Trimmer;
