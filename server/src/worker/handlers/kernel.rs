//! Launches, and the kernel queries that depend on arguments.

use std::rc::Rc;
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::v1::query_kernel::Query;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{Launch, QueryKernel};
use telecl_proto::{ClResult, ensure};

use super::{Handlers, Outcome};
use crate::driver::{Device, Range};
use crate::worker::function::Call;
use crate::worker::schedule::{HostQueue, Work};

impl Handlers {
    pub(super) fn launch(&self, launch: Launch) -> ClResult<Work> {
        let call = Call::resolve(&self.registry, launch.kernel)?;
        ensure(call.is_complete(), CL_INVALID_KERNEL_ARGS)?;
        let global = launch.global.map(Into::into);
        let range = Range::new(
            launch.dimensions,
            launch.offset.map(Into::into),
            global,
            launch.local.map(Into::into),
        )?;
        Ok(Work::Launch(call, range))
    }

    pub(super) fn query_kernel(&mut self, command: QueryKernel) -> Outcome {
        let device: Arc<Device> = self.registry.get(command.device)?;
        let kernel = Call::resolve(&self.registry, command.kernel)?.to_kernel(&device)?;
        let answer = match command.query.ok_or(CL_INVALID_VALUE)? {
            Query::WorkGroup(name) => kernel.work_group_info(&device, name),
            Query::SubGroup(query) => {
                kernel.sub_group_info(&device, query.name, &query.input, query.output_size as usize)
            }
            Query::SuggestedLocalSize(query) => {
                let queue: Rc<HostQueue> = self.registry.get(query.queue)?;
                let global = query.global.map(Into::into);
                kernel.suggested_local_size(
                    &queue.driver,
                    &Range::new(query.dimensions, query.offset.map(Into::into), global, None)?,
                )
            }
        };
        Ok(Some(Value::Answer(answer.into())))
    }
}
