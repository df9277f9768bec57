//! A server, and the session with it while a program needs one. Listing devices needs none.

use std::sync::{Arc, Weak};

use opencl_sys::CL_DEVICE_NOT_AVAILABLE;
use telecl_proto::ClResult;

use crate::farm::{Home, Listed, report_lack};
use crate::lock::{Mutex, rank};
use crate::session::SessionGuard;
use crate::settings::Settings;
use crate::stats;
use crate::transport::Target;

pub struct Server {
    home: Home,
    session: Mutex<Weak<SessionGuard>, rank::Request>,
    /// Where it was when the program first asked.
    pub target: Target,
}

impl Server {
    pub fn new(listed: Listed, settings: &Settings) -> Arc<Self> {
        let target = listed.front.target.clone();
        Arc::new(Self { home: Home::new(listed, settings.clone()), session: Mutex::default(), target })
    }

    /// Its home, if it may refuse a device to a session.
    pub fn capping(&self) -> Option<&Home> {
        Some(&self.home).filter(|home| home.is_capped())
    }

    /// After a session has ended or is lost, new objects get a new one.
    pub fn session(&self) -> ClResult<Arc<SessionGuard>> {
        let (home, mut current) = (&self.home, self.session.lock());
        if let Some(session) = current.upgrade().filter(|session| !session.is_lost()) {
            return Ok(session);
        }
        let worker = home.open().map_err(|error| error.to_string());
        let opened = worker.and_then(|worker| SessionGuard::open(home.clone(), worker));
        let opened = opened.map_err(|error| {
            report_lack(home.settings().require, error);
            CL_DEVICE_NOT_AVAILABLE
        })?;
        let round_trips = home.front().round_trips_to_open();
        stats::add_to(stats::CONNECTING, |cost| cost.round_trips += round_trips);
        *current = Arc::downgrade(&opened);
        Ok(opened)
    }
}
