//! Living in another program's process: its signals, its `fork`, its exit and its standard streams.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, Once, OnceLock, mpsc};
use std::{io, thread};

use telecl_proto::link::Socket;
use telecl_proto::text::printable;

static USES_TLS: AtomicBool = AtomicBool::new(false);

/// Has the threads that start from now on made ready for a TLS handshake.
pub fn expect_handshakes() {
    USES_TLS.store(true, SeqCst);
}

/// Starts a thread that takes none of the program's signals, and does not disturb its exit.
pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    if !USES_TLS.load(SeqCst) {
        return spawn_masked(name, run);
    }
    // AWS-LC aborts if a thread first draws a random number once the process is exiting, whereas a later
    // draw only blocks. So the first is made before the program can go on.
    let (drawn, has_drawn) = mpsc::channel();
    spawn_masked(name, move || {
        // The handshake reports a failure.
        let _ = drawn.send(aws_lc_rs::rand::fill(&mut [0]));
        run();
    })?;
    has_drawn.recv().map(drop).map_err(io::Error::other)
}

fn spawn_masked(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // SAFETY: the sets are initialised before use, and this thread's mask is put back as it was.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        // These belong to the thread that causes them, and a program may handle them.
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP] {
            libc::sigdelset(&mut all, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        // A callback may need as much stack as on a thread that C would have made.
        let spawned = thread::Builder::new().name(format!("telecl-{name}")).stack_size(8 << 20).spawn(run);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
        spawned.map(drop)
    }
}

/// Tells the user something, in one line on stderr.
pub fn warn(message: impl std::fmt::Display) {
    write_all(rustix::stdio::stderr(), format!("telecl: {}\n", printable(message.to_string())).as_bytes());
}

/// Writes without a lock, a buffer or a panic. A stream that the program has closed takes nothing.
pub fn write_all(stream: BorrowedFd<'_>, mut bytes: &[u8]) {
    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::io::Errno;
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None)),
            Err(_) => return,
        }
    }
}

static FORKED: AtomicBool = AtomicBool::new(false);
static SOCKETS: [AtomicI32; 1024] = [const { AtomicI32::new(-1) }; 1024];

/// Whether this is a child of a process that had a session. It has none of the library's threads,
/// and its locks may be held for ever.
pub fn is_forked() -> bool {
    FORKED.load(SeqCst)
}

/// While it lives, a forked child closes this socket, so that the session ends when the parent does.
pub struct ParentOnly {
    slot: Option<&'static AtomicI32>,
    _socket: Arc<Socket>,
}

impl ParentOnly {
    pub fn new(socket: Arc<Socket>) -> Self {
        extern "C" fn in_child() {
            FORKED.store(true, SeqCst);
            for fd in SOCKETS.iter().map(|slot| slot.swap(-1, SeqCst)).filter(|&fd| fd >= 0) {
                // SAFETY: the socket's owner never runs again in this process.
                unsafe { libc::close(fd) };
            }
        }
        static WATCH: Once = Once::new();
        // SAFETY: the handler is async-signal-safe, and the library is never unloaded.
        WATCH.call_once(|| unsafe {
            libc::pthread_atfork(None, None, Some(in_child));
        });
        let fd = socket.as_fd().as_raw_fd();
        Self {
            slot: SOCKETS.iter().find(|slot| slot.compare_exchange(-1, fd, SeqCst, SeqCst).is_ok()),
            _socket: socket,
        }
    }
}

impl Drop for ParentOnly {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            slot.store(-1, SeqCst);
        }
    }
}

static FAREWELL: OnceLock<fn()> = OnceLock::new();

/// Has `farewell` run at exit, after the program's own destructors, which may still call OpenCL.
pub fn at_exit(farewell: fn()) {
    FAREWELL.get_or_init(|| farewell);
}

#[used]
#[unsafe(link_section = ".fini_array")]
static FINISH: extern "C" fn() = {
    unsafe extern "C" {
        fn __cxa_atexit(run: extern "C" fn(*mut c_void), data: *mut c_void, library: *mut c_void) -> c_int;
    }
    extern "C" fn last(_: *mut c_void) {
        if let Some(farewell) = FAREWELL.get().filter(|_| !is_forked()) {
            // The exit status is the program's.
            let _ = std::panic::catch_unwind(farewell);
        }
    }
    // Other libraries' destructors may follow this one. A handler registered now, on behalf of no
    // library, runs after them all.
    extern "C" fn finish() {
        // SAFETY: the library is never unloaded, so the handler is still there when it is called.
        unsafe { __cxa_atexit(last, null_mut(), null_mut()) };
    }
    finish
};
