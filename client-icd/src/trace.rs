//! `TELECL_TRACE`: a timeline of calls, wire and device, in the JSON that Perfetto opens.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Instant;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use telecl_proto::v1::Id;

use crate::lock::Mutex;

/// Perfetto groups tracks by process, so each group goes by a made-up process id.
#[derive(Clone, Copy)]
enum Group {
    Calls = 1,
    Wire,
    Device,
}

struct Trace {
    start: Instant,
    /// `None` once it is closed.
    file: Mutex<Option<BufWriter<Appender>>>,
    /// Each queue's track, and what to add to its device's clock to get ours.
    queues: Mutex<FxHashMap<Id, (usize, i128)>>,
}

/// Opens its file for each write, since the program may close any descriptor between two calls.
struct Appender(PathBuf);

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        OpenOptions::new().append(true).open(&self.0)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

static TRACE: OnceLock<Trace> = OnceLock::new();

/// `%p` in the path stands for the process id.
pub fn start(path: &str) -> io::Result<()> {
    let path = std::path::absolute(path.replace("%p", &std::process::id().to_string()))?;
    File::create(&path)?;
    let mut file = BufWriter::with_capacity(64 << 10, Appender(path));
    let groups = [(Group::Calls, "calls"), (Group::Wire, "wire"), (Group::Device, "device")];
    let names = groups.map(|(group, name)| {
        json!({"ph": "M", "name": "process_name", "pid": group as u32, "args": {"name": name}}).to_string()
    });
    write!(file, "[{}", names.join(",\n"))?;
    TRACE.get_or_init(|| Trace { start: Instant::now(), file: Some(file).into(), queues: Mutex::default() });
    Ok(())
}

/// Perfetto also opens the file of a program that never got here.
pub fn finish() -> io::Result<()> {
    let Some(mut file) = TRACE.get().and_then(|trace| trace.file.lock().take()) else { return Ok(()) };
    writeln!(file, "]").and_then(|()| file.flush())
}

pub fn is_on() -> bool {
    TRACE.get().is_some()
}

/// In nanoseconds, if there is a trace.
pub fn now() -> Option<u64> {
    TRACE.get().map(|trace| trace.start.elapsed().as_nanos() as u64)
}

fn write(group: Group, track: usize, name: &str, (start, end): (i128, i128), details: Value) {
    let micros = |nanos: i128| nanos as f64 / 1000.0;
    let event = json!({
        "ph": "X", "pid": group as u32, "tid": track, "name": name,
        "ts": micros(start), "dur": micros((end - start).max(0)), "args": details,
    });
    if let Some(trace) = TRACE.get()
        && let Some(file) = &mut *trace.file.lock()
    {
        // A full disk shows when the file is closed.
        let _ = write!(file, ",\n{event}");
    }
}

/// Something that this thread does until the value is dropped.
pub struct Span {
    group: Group,
    name: &'static str,
    bytes: Option<usize>,
    start: Option<u64>,
}

pub fn call(name: &'static str) -> Span {
    Span { group: Group::Calls, name, bytes: None, start: now() }
}

pub fn wire(name: &'static str, bytes: usize) -> Span {
    Span { group: Group::Wire, name, bytes: Some(bytes), start: now() }
}

impl Span {
    pub fn since(mut self, start: Option<u64>) -> Self {
        self.start = start;
        self
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some((start, end)) = self.start.and_then(|start| Some((start, now()?))) {
            let details = self.bytes.map_or(json!({}), |bytes| json!({"bytes": bytes}));
            let thread = crate::sys::thread::id();
            write(self.group, thread, self.name, (start.into(), end.into()), details);
        }
    }
}

/// A command, until its profiling times come.
pub struct Command {
    name: String,
    queue: Id,
    enqueued: u64,
}

impl Command {
    pub fn new(queue: Id, name: impl FnOnce() -> String) -> Option<Self> {
        now().map(|enqueued| Self { name: name(), queue, enqueued })
    }

    pub fn end(self, times: &[u64]) {
        let (Some(trace), &[queued, _, started, ended, ..]) = (TRACE.get(), times) else { return };
        // No command reaches the driver before its call, and the quickest one shows best by how much.
        let least = i128::from(self.enqueued) - i128::from(queued);
        let mut queues = trace.queues.lock();
        let count = queues.len();
        let (track, offset) = queues.entry(self.queue).or_insert((count + 1, least));
        *offset = least.max(*offset);
        let (track, interval) = (*track, (i128::from(started) + *offset, i128::from(ended) + *offset));
        drop(queues);
        write(Group::Device, track, &self.name, interval, json!({}));
    }
}
