//! A job's place on the farm, which `telecl run` passes on to the program that it starts.

use std::fmt;

use telecl_proto::v1::Id;

/// The environment variable that holds it.
pub const PLACE: &str = "TELECL_INHERITED_PLACE";

/// The program queues at these servers as one that has waited since that time, and gives this lease up as it does so.
/// It takes a lease of its own, since a script may start several programs.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub(super) lease: Id,
    pub(super) since_millis: u64,
    pub(super) servers: Vec<String>,
}

impl Place {
    pub(super) fn inherited() -> Option<Self> {
        Self::parse(&std::env::var(PLACE).ok()?)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(',');
        let mut number = || fields.next()?.parse().ok();
        let (lease, since_millis) = (Id { high: number()?, low: number()? }, number()?);
        Some(Self { lease, since_millis, servers: fields.map(Into::into).collect() })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{},{}", self.lease.high, self.lease.low, self.since_millis, self.servers.join(","))
    }
}
