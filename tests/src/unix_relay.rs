//! A proxy for a server's Unix socket, which counts the bytes that go through it.

use std::io::{IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use tempfile::TempDir;

use crate::server::Server;

pub struct UnixRelay {
    /// The URL that reaches the server through the relay.
    pub url: String,
    carried: Arc<AtomicUsize>,
    _folder: TempDir,
}

impl UnixRelay {
    /// Unless the relay `passes_descriptors`, the client and its worker cannot share memory.
    pub fn to(server: &Server, passes_descriptors: bool) -> Result<Self> {
        let (folder, carried) = (tempfile::tempdir()?, Arc::<AtomicUsize>::default());
        let (path, target) = (folder.path().join("relay"), server.address.replace("unix:", ""));
        let (listener, counter) = (UnixListener::bind(&path)?, carried.clone());
        std::thread::spawn(move || {
            for near in listener.incoming() {
                let (near, far) = (near?, UnixStream::connect(&target)?);
                for (from, to) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
                    let counter = counter.clone();
                    std::thread::spawn(move || {
                        while let Ok(1..) = forward(&from, &to, passes_descriptors, &counter) {}
                        to.shutdown(Shutdown::Both)
                    });
                }
            }
            std::io::Result::Ok(())
        });
        Ok(Self { url: format!("unix://{}", path.display()), carried, _folder: folder })
    }

    /// The bytes that have gone through, on all connections and in both directions.
    pub fn carried(&self) -> usize {
        self.carried.load(SeqCst)
    }
}

/// Passes on what one read gives, and returns its length.
fn forward(
    from: &UnixStream,
    mut to: &UnixStream,
    passes_descriptors: bool,
    counter: &AtomicUsize,
) -> Result<usize> {
    let mut bytes = [0; 64 << 10];
    let [mut incoming, mut outgoing] = [[MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]; 2];
    let mut incoming = RecvAncillaryBuffer::new(&mut incoming);
    let count =
        recvmsg(from, &mut [IoSliceMut::new(&mut bytes)], &mut incoming, RecvFlags::CMSG_CLOEXEC)?.bytes;
    counter.fetch_add(count, SeqCst);

    let mut sent = 0;
    if let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = incoming.drain().next()
        && let Some(descriptor) = descriptors.next().filter(|_| passes_descriptors)
    {
        let passed = [descriptor.as_fd()];
        let mut outgoing = SendAncillaryBuffer::new(&mut outgoing);
        outgoing.push(SendAncillaryMessage::ScmRights(&passed));
        sent = sendmsg(to, &[IoSlice::new(&bytes[..count])], &mut outgoing, SendFlags::NOSIGNAL)?;
    }
    to.write_all(&bytes[sent..count])?;
    Ok(count)
}
