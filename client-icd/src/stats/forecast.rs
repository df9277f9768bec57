//! The end of the statistics: what a run's round trips and bytes would cost on typical links, and which calls to
//! change.

use super::cost::{CONNECTING, Cost, DEFERRED, PATCHES};

struct Link {
    name: &'static str,
    round_trip_seconds: f64,
    bits_per_second: f64,
}

const HOME: Link =
    Link { name: "home, 20 ms and 100 Mbit/s", round_trip_seconds: 20e-3, bits_per_second: 1e8 };
const LINKS: [Link; 3] = [
    Link { name: "rack, 0.1 ms and 10 Gbit/s", round_trip_seconds: 0.1e-3, bits_per_second: 1e10 },
    Link { name: "office, 0.5 ms and 1 Gbit/s", round_trip_seconds: 0.5e-3, bits_per_second: 1e9 },
    HOME,
];

/// A call is worth changing if it costs this many seconds at home, which is more than connecting once does, and
/// this share of the whole.
const LEAST_SECONDS: f64 = 0.25;
const LEAST_SHARE: f64 = 0.1;

impl Link {
    /// The seconds that round trips would take, and those that bytes would.
    fn seconds(&self, cost: &Cost) -> (f64, f64) {
        let bits = 8.0 * (cost.sent + cost.received) as f64;
        (cost.round_trips as f64 * self.round_trip_seconds, bits / self.bits_per_second)
    }

    fn total_seconds(&self, cost: &Cost) -> f64 {
        let (waiting, moving) = self.seconds(cost);
        waiting + moving
    }
}

pub fn lines(rows: &[(&str, Cost)], total: &Cost) -> Vec<String> {
    let mut lines = vec![format!(
        "{:<40} {:>22} {:>14} {:>14}",
        "seconds that a link would add", "for_waits", "for_bytes", "in_all"
    )];
    for link in &LINKS {
        let (waiting, moving) = link.seconds(total);
        lines.push(format!("{:<40} {waiting:>22.3} {moving:>14.3} {:>14.3}", link.name, waiting + moving));
    }
    let least = LEAST_SECONDS.max(LEAST_SHARE * HOME.total_seconds(total));
    let mut dear: Vec<_> = rows.iter().filter(|(_, cost)| HOME.total_seconds(cost) >= least).collect();
    dear.sort_by(|(_, a), (_, b)| HOME.total_seconds(b).total_cmp(&HOME.total_seconds(a)));
    if dear.is_empty() {
        lines.push("no one call costs enough to be worth changing".into());
    }
    for (call, cost) in dear {
        let (waiting, moving) = HOME.seconds(cost);
        let (amount, advice) = if waiting >= moving {
            (format!("{} round trips", cost.round_trips), for_fewer_round_trips(call))
        } else {
            (format!("{:.1} MB", (cost.sent + cost.received) as f64 / 1e6), for_fewer_bytes(call, cost))
        };
        lines.push(format!("change {call} ({:.1} s at home, {amount}): {advice}", waiting + moving));
    }
    lines
}

fn for_fewer_round_trips(call: &str) -> &'static str {
    let is = |start: &str| call.starts_with(start);
    match call {
        CONNECTING => "keep one context for the whole run, since each session connects again",
        DEFERRED => {
            "enqueue a transfer only after its user events are set, and give each read its own memory"
        }
        "clFinish" | "clWaitForEvents" => {
            "enqueue more work between waits; an in-order queue needs none to keep its order"
        }
        "clEnqueueNDRangeKernel" => "use fewer different local sizes and kernels, and leave TELECL_SYNC off",
        "clSVMAlloc" => "allocate once, and use the memory again",
        _ if is("clEnqueueRead") || is("clEnqueueMap") || is("clEnqueueSVMMap") => {
            "keep small results on the device and look at them less often, or enqueue several and wait once"
        }
        _ if is("clEnqueueWrite") => "write without blocking, and leave the memory alone until a later wait",
        _ if call.ends_with("Program") || is("clCreateProgram") => {
            "put more kernels in each program, and build it once"
        }
        _ if is("clCreate") || call.contains("Alloc") => "make the objects once, and use them again",
        _ if is("clGet") => "ask once, and keep the answer",
        _ => "make this call less often",
    }
}

fn for_fewer_bytes(call: &str, cost: &Cost) -> &'static str {
    match call {
        PATCHES => "keep what the host does not read in buffers or coarse-grained SVM",
        "clEnqueueNDRangeKernel" => {
            "launch less often with more work, and change less shared memory between launches"
        }
        _ if call.contains("Program") => {
            "build each program once, and include only the headers that it needs"
        }
        _ if call.contains("Map") => {
            "map only the part that is read, and use CL_MAP_WRITE_INVALIDATE_REGION to overwrite"
        }
        _ if cost.received > cost.sent => "reduce results on the device, and read only what the host uses",
        _ => "keep data on the device between kernels, and send it in its smallest type",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advised(rows: &[(&str, usize, usize)]) -> Vec<String> {
        let cost = |round_trips, received| Cost { round_trips, received, ..Cost::default() };
        let total = cost(rows.iter().map(|row| row.1).sum(), rows.iter().map(|row| row.2).sum());
        let rows: Vec<_> =
            rows.iter().map(|&(call, round_trips, bytes)| (call, cost(round_trips, bytes))).collect();
        lines(&rows, &total).split_off(1 + LINKS.len())
    }

    #[test]
    fn the_dearest_calls_come_first_and_each_for_its_own_cause() {
        let lines = advised(&[
            ("clFinish", 200, 0),
            ("clBuildProgram", 20, 0),
            ("clEnqueueReadBuffer", 5, 100_000_000),
        ]);
        assert_eq!(lines.len(), 2, "{lines:?}");
        assert!(
            lines[0].starts_with("change clEnqueueReadBuffer (8.1 s at home, 100.0 MB): reduce"),
            "{lines:?}"
        );
        assert!(
            lines[1].starts_with("change clFinish (4.0 s at home, 200 round trips): enqueue"),
            "{lines:?}"
        );
    }

    #[test]
    fn connecting_once_is_not_worth_changing() {
        assert_eq!(advised(&[(CONNECTING, 10, 0)]), ["no one call costs enough to be worth changing"]);
    }
}
