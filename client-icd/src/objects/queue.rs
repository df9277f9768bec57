//! Command queues.

use std::sync::{Arc, OnceLock};

use opencl_sys::*;
use telecl_proto::ClResult;
use telecl_proto::v1::CreateQueue;
use telecl_proto::v1::command::Body;

use super::handle::object;
use super::stream::Stream;
use super::usage::End;
use super::{Context, Device, Handle, Job, Object};
use crate::session::Completion;

pub struct Queue {
    handle: Handle,
    stream: Arc<Stream>,
    pub context: Arc<Context>,
    pub device: Arc<Device>,
    /// As the program gave them, with the closing 0.
    pub properties: Vec<u64>,
    /// The driver's answer for a device-side queue.
    pub size: OnceLock<u32>,
}
object!(Queue, CL_INVALID_COMMAND_QUEUE);

impl Queue {
    pub fn new(context: &Arc<Context>, device: Arc<Device>, flags: u64, properties: Vec<u64>) -> Arc<Self> {
        let stream = Stream::new(context.session.clone(), flags);
        Arc::new(Self {
            handle: Handle::new::<Self>(stream.id),
            stream,
            context: context.clone(),
            device,
            properties,
            size: Default::default(),
        })
    }

    /// `CL_QUEUE_PROPERTIES`.
    pub fn flags(&self) -> u64 {
        self.stream.flags()
    }

    pub fn server_flags(&self) -> u64 {
        self.stream.server_flags()
    }

    /// Puts a queue with other flags in its place on the server, once its commands have finished.
    pub fn change_flags(&self, flags: u64) -> ClResult {
        self.finish()?;
        let _no_commands = self.context.early_writes.lock();
        self.stream.set_flags(flags);
        self.context.session.release(self.stream.id);
        let command = CreateQueue {
            id: self.id(),
            context: self.context.id(),
            device: self.device.id(),
            flags: self.server_flags(),
            properties: Vec::new(),
        };
        self.context.session.post(Body::CreateQueue(command))
    }

    pub fn is_on_device(&self) -> bool {
        self.flags() & CL_QUEUE_ON_DEVICE != 0
    }

    pub fn submit(&self, job: Job) -> ClResult<Option<Arc<Completion>>> {
        self.stream.submit(&self.context, job)
    }

    pub fn is_idle(&self) -> bool {
        self.stream.is_idle(&self.context)
    }

    pub fn is_gated(&self) -> bool {
        self.stream.is_gated()
    }

    pub fn finish(&self) -> ClResult {
        self.stream.finish(&self.context)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Some(last) = self.stream.retire() {
            self.context.released_queues.lock().add(None, End::Own(last));
        }
    }
}
