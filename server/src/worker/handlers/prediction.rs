//! Commands whose outcome the client has predicted, and does not wait for.
//!
//! A predicted build's kernels exist at once, as the client describes them, so their launches are bound and put in
//! their queues like any others. They wait there for the build's event. A kernel runs only if the driver's own
//! description then agrees with the client's.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use opencl_sys::*;
use telecl_proto::prediction::digest;
use telecl_proto::v1::predicted::Command;
use telecl_proto::v1::{Id, KernelDescription, Predicted};
use telecl_proto::{ClResult, ensure};

use super::context::create_context;
use super::mailbox::Mail;
use super::program::{Described, Job, building, creating};
use super::session_objects::SessionObjects;
use crate::driver::Context;
use crate::worker::engine::Outcome;
use crate::worker::objects::{NativeSchedule, Object};
use crate::worker::programs::{Function, Program};

/// Whatever becomes of the command, the client is told under its event.
pub fn run(objects: &mut SessionObjects, schedule: &mut NativeSchedule, predicted: Predicted) -> Outcome {
    let Predicted { event, thread, digest, kernels, command } = predicted;
    let event = event.ok_or(CL_INVALID_EVENT)?;
    let (program, job) = match command.ok_or(CL_INVALID_VALUE)? {
        Command::CreateContext(command) => {
            let (id, created) = (command.id, create_context(objects, command).map(drop));
            objects.mailbox.post(Mail::Verdict(event, created));
            return created.or_else(|code| objects.registry.insert(id, Object::Failed(code))).map(|()| None);
        }
        Command::CreateProgram(command) => {
            let program = objects.registry.get(command.context).and_then(|context: Arc<Context>| {
                let program =
                    Rc::new(Program { driver: Arc::default(), context, functions: Default::default() });
                objects.registry.insert(command.id, program.clone()).map(|()| program)
            });
            (program, creating(&objects.registry, command))
        }
        Command::BuildProgram(command) => {
            let program = objects.registry.get::<Rc<Program>>(command.program);
            (program.clone(), program.and_then(|program| building(&objects.registry, &program, command)))
        }
    };
    let expected = Expected { event, thread, digest: digest.into(), kernels };
    if let Err(code) = program.and_then(|program| start(objects, schedule, &program, job?, expected)) {
        objects.mailbox.post(Mail::Verdict(event, Err(code)));
    }
    Ok(None)
}

struct Expected {
    event: Id,
    thread: u64,
    digest: Vec<u8>,
    kernels: Vec<KernelDescription>,
}

fn start(
    objects: &mut SessionObjects,
    schedule: &mut NativeSchedule,
    program: &Program,
    job: Job,
    Expected { event, thread, digest, kernels }: Expected,
) -> ClResult {
    ensure(!objects.predicted.contains_key(&event), CL_INVALID_EVENT)?;
    schedule.start_build(event)?;
    let (context, driver) = (program.context.clone(), program.driver.clone());
    let job = move || {
        let functions = check(job(&context).describe(&context), &digest, &driver);
        Mail::PredictedJobFinished { event, thread, functions }
    };
    objects.compilers.run(Some(thread), job).inspect_err(|_| schedule.finish_build(event))?;
    let functions: Vec<_> = kernels.into_iter().map(|kernel| Rc::new(Function::predicted(kernel))).collect();
    program.functions.replace(functions.clone());
    objects.predicted.insert(event, functions);
    Ok(())
}

/// Gives the program's real functions if it is as `expected`. A program that has been created goes in `created` here,
/// on the job's thread, since its build may be the next job.
fn check(
    Described { program, result, state }: Described,
    expected: &[u8],
    created: &OnceLock<Arc<crate::driver::Program>>,
) -> ClResult<Vec<Function>> {
    let (driver, functions) = result.and(program.ok_or(CL_INVALID_PROGRAM))?;
    created.get_or_init(|| driver);
    ensure(digest(&state) == expected, CL_INVALID_PROGRAM_EXECUTABLE).map(|()| functions)
}
