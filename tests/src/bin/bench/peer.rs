//! PoCL-Remote, the peer with which TeleCL is compared.

use std::ffi::OsStr;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use telecl_tests::{Dialogue, Link, Shape, direct};

use crate::{Tools, settle};

pub const NAME: &str = "PoCL-Remote";

/// A running `pocld`. The peer needs a fresh one for each run of a program.
pub struct Peer {
    pub link: Option<Link>,
    address: SocketAddr,
    vendors: PathBuf,
    stagger: PathBuf,
    _server: Dialogue,
}

impl Peer {
    /// With a `shape`, its clients reach it across such a link.
    pub fn start(tools: &Tools, prefix: &Path, shape: Option<Shape>) -> Result<Self> {
        let far = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = direct(prefix.join("bin/pocld"));
        let server = Dialogue::start(command.args(["-a", "127.0.0.1", "-p", &far.port().to_string()]))?;
        settle();
        let (mut link, mut address) = (shape.map(Link::new), far);
        if let Some(link) = &mut link {
            // The client also uses the port after the one that it is given.
            address.set_ip([127, 0, 0, 2].into());
            for port in [far.port(), far.port() + 1] {
                link.forward((address.ip(), port).into(), (far.ip(), port).into())?;
            }
        }
        let (vendors, stagger) = (prefix.join("etc/OpenCL/vendors"), tools.build("stagger.so")?);
        Ok(Self { link, address, vendors, stagger, _server: server })
    }

    pub fn client(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = direct(program);
        command.env("OCL_ICD_VENDORS", &self.vendors).env("POCL_DEVICES", "remote");
        command
            .env("POCL_REMOTE0_PARAMETERS", format!("{}/0", self.address))
            .env("LD_PRELOAD", &self.stagger);
        command
    }

    /// A client that has another server's device as its second.
    pub fn client_beside(&self, other: &Self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.client(program);
        command
            .env("POCL_DEVICES", "remote remote")
            .env("POCL_REMOTE1_PARAMETERS", format!("{}/0", other.address));
        command
    }
}
