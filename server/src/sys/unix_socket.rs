//! Unix sockets that have a name in the file system.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::net::sockopt::set_socket_send_buffer_size;
use rustix::net::{SendFlags, send};
use telecl_proto::limits::CHUNK_BYTES;
use tokio::net::{TcpStream, UnixSocket};

/// Who may connect to a socket. Each value is the mode of its file, which is all that keeps other users out.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Access {
    User = 0o600,
    Group = 0o660,
    All = 0o666,
}

/// A listening socket, whose file is removed when this is dropped.
pub struct UnixListener {
    listener: tokio::net::UnixListener,
    path: PathBuf,
}

impl UnixListener {
    pub async fn bind(path: &Path, access: Access) -> io::Result<Self> {
        if is_abandoned(path).await {
            fs::remove_file(path)?;
        }
        // Nobody can connect before `listen`, so the mode is right from the first connection.
        let socket = UnixSocket::new_stream()?;
        socket.bind(path)?;
        fs::set_permissions(path, fs::Permissions::from_mode(access as u32))?;
        Ok(Self { listener: socket.listen(1024)?, path: path.into() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the next connection, and the id of the user at its other end.
    ///
    /// The connection has the type of a TCP stream, so that the front needs only one type. Reading, writing and
    /// peeking are the same system calls for both kinds of socket.
    pub async fn accept(&self) -> io::Result<(TcpStream, u32)> {
        let (stream, _) = self.listener.accept().await?;
        let user = stream.peer_cred()?.uid();
        Ok((TcpStream::from_std(OwnedFd::from(stream.into_std()?).into())?, user))
    }
}

impl Drop for UnixListener {
    fn drop(&mut self) {
        // A file that stays is replaced at the next start.
        let _ = fs::remove_file(&self.path);
    }
}

/// Whether this is a socket on which nobody listens, as a server that was killed leaves behind.
async fn is_abandoned(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && (tokio::net::UnixStream::connect(path).await)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

/// A folder of servers' sockets. A socket's path must be short, and the folder's own path may be long. So the folder
/// is held open, and is named through its descriptor.
pub struct SocketFolder(File);

impl SocketFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    /// A short path to the folder, which is valid in this process until the folder is dropped.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Connects to each server that is running, and removes the sockets that killed servers have left.
    pub fn connect_to_all(&self) -> Result<Vec<UnixStream>> {
        let mut streams = Vec::new();
        for entry in fs::read_dir(self.path())? {
            let path = entry?.path();
            match UnixStream::connect(&path) {
                Ok(stream) => streams.push(stream),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => drop(fs::remove_file(path)),
                Err(error) => return Err(error).context("cannot reach the server: run this as its user"),
            }
        }
        Ok(streams)
    }
}

/// Two connected sockets. Unlike a pipe's writer, each can tell when the other has been closed by reading.
pub fn pair() -> io::Result<(UnixStream, UnixStream)> {
    UnixStream::pair()
}

/// As `pair`, with room for a few chunks in each direction if the system allows that.
pub fn roomy_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (first, second) = pair()?;
    [&first, &second].into_iter().try_for_each(|it| set_socket_send_buffer_size(it, 2 * CHUNK_BYTES))?;
    Ok((first, second))
}

/// Sends as much as fits without waiting, and returns how many bytes that was. A later write reports any error.
pub fn send_now(socket: &UnixStream, bytes: &[u8]) -> usize {
    send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).unwrap_or(0)
}

/// Has the calling task's runtime watch a stream, in place of the one that has made it.
pub fn bring_to_this_runtime(stream: &mut TcpStream) -> io::Result<()> {
    *stream = TcpStream::from_std(stream.as_fd().try_clone_to_owned()?.into())?;
    Ok(())
}
