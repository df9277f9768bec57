//! Programs and their kernel functions. One driver kernel serves all of a client's kernel objects
//! for a function, since each launch brings its own arguments.

use std::cell::{OnceCell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::answers::number;
use telecl_proto::v1::argument::Value;
use telecl_proto::v1::{Answers, KernelDescription, Parameter};
use telecl_proto::{ClResult, ensure, queries};

use super::{ptx, slices};
use crate::driver::{
    self, Argument, Context, Device, Event, EventArgs, ExecInfo, Indirect, Kernel, Memory, NdRange, Queue,
};

pub struct Program {
    /// This is empty until a predicted creation has run, and for ever if that has failed.
    pub driver: Arc<OnceLock<Arc<driver::Program>>>,
    pub context: Arc<Context>,
    /// This is empty until the program is built.
    pub functions: RefCell<Vec<Rc<Function>>>,
}

pub struct Function {
    name: Bytes,
    pub parameters: Vec<Parameter>,
    /// A predicted function has none until its build has ended, and has an error if the prediction was wrong.
    compiled: OnceCell<ClResult<Compiled>>,
}

/// What the driver has made of a function.
struct Compiled {
    program: Arc<driver::Program>,
    /// The devices for which its program has an executable.
    devices: Vec<Arc<Device>>,
    loaded: RefCell<Loaded>,
    /// If its replays run in [`slices`], the program for that. It is built for the first.
    sliced: Option<OnceCell<ClResult<driver::Program>>>,
}

/// A driver kernel, and what was last given to it.
pub struct Loaded {
    kernel: Kernel,
    arguments: Vec<Option<Given>>,
    /// See [`ExecInfo::settings`].
    settings: u32,
}

/// An argument as the driver has it. A client may release an id and use it again, so an object is also known by
/// its identity. The weak reference keeps its address from being reused, and does not keep it alive.
#[derive(Clone)]
struct Given {
    value: Value,
    object: Option<Weak<dyn Send + Sync>>,
}

/// A function with its arguments resolved, which keeps them alive while the launch is held.
pub struct Binding {
    pub context: Arc<Context>,
    pub function: Rc<Function>,
    /// There is one entry for each parameter.
    pub arguments: Vec<Option<(Value, Argument)>>,
    pub indirect: Indirect,
}

impl Program {
    pub fn new(driver: Arc<driver::Program>, context: Arc<Context>, functions: Vec<Function>) -> Rc<Self> {
        let functions = functions.into_iter().map(Rc::new).collect::<Vec<_>>().into();
        Rc::new(Self { driver: Arc::new(driver.into()), context, functions })
    }

    pub fn driver(&self) -> ClResult<Arc<driver::Program>> {
        self.driver.get().cloned().ok_or(CL_INVALID_PROGRAM)
    }

    /// Its kernels' names, in the order in which launches count them.
    pub fn kernel_names(&self) -> Vec<Bytes> {
        self.functions.borrow().iter().map(|function| function.name.clone()).collect()
    }

    /// Fails, and changes nothing, unless it has exactly these kernels.
    pub fn order_kernels(&self, names: &[Bytes]) -> ClResult {
        let mut functions = self.functions.borrow_mut();
        let mut by_name: FxHashMap<_, _> = functions.iter().map(|it| (it.name.clone(), it.clone())).collect();
        let ordered = names.iter().map(|name| by_name.remove(name)).collect::<Option<Vec<_>>>();
        *functions = ordered.filter(|_| by_name.is_empty()).ok_or(CL_INVALID_PROGRAM_EXECUTABLE)?;
        Ok(())
    }

    /// Whether the driver says that it has variables in global memory.
    pub fn reports_variables(&self) -> bool {
        let functions = self.functions.borrow();
        let Some(Ok(Compiled { program, devices, .. })) = functions.first().map(|it| it.compiled()) else {
            return false;
        };
        let name = CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE;
        let size =
            |device: &Arc<Device>| device.knows_query(name).and_then(|()| program.build_info(device, name));
        let binaries = self.context.device().quirks.parameters_are_in_ptx.then(|| program.binaries());
        devices.iter().any(|device| size(device).is_ok_and(|size| number(&size) > 0))
            || binaries
                .iter()
                .flatten()
                .flatten()
                .any(|text| ptx::has_variables(&String::from_utf8_lossy(text)))
    }
}

impl Function {
    pub(super) fn new(
        program: Arc<driver::Program>,
        name: Bytes,
        parameters: Vec<Parameter>,
        devices: Vec<Arc<Device>>,
        kernel: Kernel,
    ) -> Self {
        let loaded = Loaded::new(kernel, parameters.len()).into();
        let compiled = Compiled { program, devices, loaded, sliced: None };
        Self { name, parameters, compiled: Ok(compiled).into() }
    }

    /// Has its replays run in [`slices`], if it is one of these.
    pub(super) fn slice_if_among(&mut self, names: &[&str]) {
        if names.iter().any(|name| name.as_bytes() == self.name) {
            self.compiled.get_mut().into_iter().flatten().for_each(|it| it.sliced = Some(OnceCell::new()));
        }
    }

    pub fn has_slices(&self) -> bool {
        self.compiled().is_ok_and(|it| it.sliced.is_some())
    }

    /// A function that the client says a build will give. Its launches can be bound, but not run.
    pub fn predicted(KernelDescription { name, parameters, .. }: KernelDescription) -> Self {
        Self { name, parameters, compiled: OnceCell::new() }
    }

    /// Whether arguments that were checked against its parameters suit those of `other`.
    fn has_parameters_of(&self, other: &Self) -> bool {
        let is_same =
            |(own, other): (&Parameter, &Parameter)| own.kind == other.kind && own.sizes == other.sizes;
        self.parameters.len() == other.parameters.len()
            && self.parameters.iter().zip(&other.parameters).all(is_same)
    }

    /// Gives each predicted function the kernel of the real one that has its name and parameters. If any has no such
    /// counterpart, or the build has failed, the launches of all fail with the error that this returns.
    pub fn settle(predicted: Vec<Rc<Self>>, real: ClResult<Vec<Self>>) -> ClResult {
        let matched = real.and_then(|real| {
            let mut by_name: FxHashMap<_, _> =
                real.into_iter().map(|real| (real.name.clone(), real)).collect();
            let counterpart = |own: &Rc<Self>| {
                by_name.remove(&own.name).filter(|real| own.has_parameters_of(real))?.compiled.into_inner()
            };
            predicted.iter().map(counterpart).collect::<Option<Vec<_>>>().ok_or(CL_INVALID_PROGRAM_EXECUTABLE)
        });
        let result = matched.as_ref().map(drop).map_err(|&code| code);
        let compiled = matched.unwrap_or_else(|code| predicted.iter().map(|_| Err(code)).collect());
        for (own, compiled) in predicted.iter().zip(compiled) {
            own.compiled.get_or_init(|| compiled);
        }
        result
    }

    fn compiled(&self) -> ClResult<&Compiled> {
        self.compiled.get().ok_or(CL_INVALID_PROGRAM_EXECUTABLE)?.as_ref().map_err(|&code| code)
    }

    /// Refuses a device without an executable. A driver may build once for all parts of one device.
    fn compiled_for(&self, device: &Device) -> ClResult<&Compiled> {
        let compiled = self.compiled()?;
        let has_executable = compiled.devices.iter().any(|own| own.shares_root_with(device));
        ensure(has_executable, CL_INVALID_PROGRAM_EXECUTABLE).map(|()| compiled)
    }

    /// Its driver kernel, for a launch that reaches nothing through stored pointers. It fails if an earlier launch has,
    /// or if a launch may need slices.
    pub fn plain_kernel(&self, device: &Device) -> ClResult<RefMut<'_, Loaded>> {
        let loaded = self.compiled_for(device)?.loaded.borrow_mut();
        Some(loaded).filter(|loaded| loaded.settings == 0 && !self.has_slices()).ok_or(CL_INVALID_OPERATION)
    }

    fn fresh(&self) -> ClResult<Loaded> {
        Ok(Loaded::new(Kernel::new(&self.compiled()?.program, &self.name)?, self.parameters.len()))
    }
}

impl Given {
    fn new(value: &Value, argument: &Argument) -> Self {
        let object: Option<Weak<dyn Send + Sync>> = match argument {
            Argument::Memory(memory) => Some(Arc::downgrade(memory) as _),
            Argument::Sampler(sampler) => Some(Arc::downgrade(sampler) as _),
            Argument::Queue(queue) => Some(Arc::downgrade(queue) as _),
            _ => None,
        };
        Self { value: value.clone(), object }
    }

    fn is_object<T>(&self, other: &Arc<T>) -> bool {
        self.object.as_ref().is_some_and(|object| std::ptr::addr_eq(object.as_ptr(), Arc::as_ptr(other)))
    }

    /// Whether the driver need not be given this argument again.
    fn is(&self, value: &Value, argument: &Argument) -> bool {
        match argument {
            Argument::Data(_) | Argument::Local(_) | Argument::Null => self.value == *value,
            Argument::Memory(memory) => self.is_object(memory),
            Argument::Sampler(sampler) => self.is_object(sampler),
            Argument::Queue(queue) => self.is_object(queue),
            // An address may now belong to another slab or buffer.
            Argument::Svm(..) | Argument::Usm(..) | Argument::DeviceAddress(..) => false,
            Argument::Accelerator(_) => false,
        }
    }
}

/// Whether the driver may get it as a pointer to SVM.
fn is_pointer(value: &Value) -> bool {
    matches!(value, Value::Svm(1..) | Value::Usm(_) | Value::DeviceAddress(_))
}

impl Loaded {
    fn new(kernel: Kernel, parameters: usize) -> Self {
        Self { kernel, arguments: vec![None; parameters], settings: 0 }
    }

    /// Whether the kernel has state that would get in this binding's way and cannot be undone. No driver can empty a
    /// list of pointers, and NVIDIA's takes no buffer where it has had a pointer. Intel's keeps the arguments of a kernel
    /// for an accelerator in one place, which all kernels of that name share.
    fn is_spoilt_for(&self, binding: &Binding, info: &ExecInfo) -> bool {
        let leaves_svm = |(loaded, wanted): (&Option<Given>, &Option<(Value, Argument)>)| {
            loaded.as_ref().is_some_and(|given| is_pointer(&given.value))
                && !wanted.as_ref().is_some_and(|(value, _)| is_pointer(value))
        };
        self.settings & !info.settings() != 0
            || matches!(binding.arguments.first(), Some(Some((_, Argument::Accelerator(_)))))
            || self.arguments.iter().zip(&binding.arguments).any(leaves_svm)
    }

    fn load(&mut self, binding: &Binding, info: &ExecInfo) -> ClResult {
        for (index, wanted) in binding.arguments.iter().enumerate() {
            wanted.iter().try_for_each(|(value, argument)| self.set(index, value, argument))?;
        }
        self.settings = info.settings();
        self.kernel.set_indirect(info)
    }

    fn set(&mut self, index: usize, value: &Value, argument: &Argument) -> ClResult {
        let loaded = &mut self.arguments[index];
        if !loaded.as_ref().is_some_and(|given| given.is(value, argument)) {
            *loaded = None;
            self.kernel.set_argument(index as u32, argument)?;
            *loaded = Some(Given::new(value, argument));
        }
        Ok(())
    }

    /// Sets an argument that is no pointer to SVM. It fails where the kernel has had one: see `is_spoilt_for`.
    pub fn set_plain(&mut self, index: usize, value: &Value, argument: &Argument) -> ClResult {
        let has_svm = self.arguments[index].as_ref().is_some_and(|given| is_pointer(&given.value));
        ensure(!has_svm, CL_INVALID_OPERATION)?;
        self.set(index, value, argument)
    }

    pub fn has_value(&self, index: usize, data: &[u8]) -> bool {
        matches!(&self.arguments[index], Some(Given { value: Value::Data(given), .. }) if given == data)
    }

    pub fn has_memory(&self, index: usize, memory: &Arc<Memory>) -> bool {
        self.arguments[index].as_ref().is_some_and(|given| given.is_object(memory))
    }

    pub fn launch_without_event(&self, queue: &Queue, range: &NdRange) -> ClResult {
        self.kernel.launch(queue, range, EventArgs { wait_list: &[], with_event: false }).map(drop)
    }
}

impl Binding {
    /// The bytes of its arguments that are passed by value.
    pub fn data_bytes(&self) -> usize {
        self.arguments
            .iter()
            .flatten()
            .map(|(value, _)| if let Value::Data(data) = value { data.len() } else { 0 })
            .sum()
    }

    pub fn is_complete(&self) -> bool {
        self.arguments.iter().all(Option::is_some)
    }

    /// Whether it names memory by address, which the driver does not keep alive for it.
    pub fn uses_addresses(&self) -> bool {
        let is_svm = |(_, argument): &(Value, Argument)| match argument {
            Argument::Memory(memory) => memory.slab.is_some(),
            other => matches!(other, Argument::Svm(..) | Argument::Usm(_, Some(_), _)),
        };
        !self.indirect.is_empty() || self.arguments.iter().flatten().any(is_svm)
    }

    pub fn launch(&self, queue: &Queue, range: &NdRange, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        let mut loaded = self.function.compiled_for(&queue.device)?.loaded.borrow_mut();
        let info = self.indirect.exec_info(&self.context, &queue.device);
        if loaded.is_spoilt_for(self, &info) {
            *loaded = self.function.fresh()?;
        }
        loaded.load(self, &info)?;
        loaded.kernel.launch(queue, range, args)
    }

    /// Does as `launch`, in [`slices`]. Returns the event of each, or none if the function does without.
    pub fn launch_in_slices(
        &self,
        queue: &Queue,
        range: &NdRange,
        wait_list: &[Rc<Event>],
    ) -> ClResult<Vec<Rc<Event>>> {
        let (Function { name, parameters, .. }, mut events) = (&*self.function, Vec::new());
        let Compiled { program, sliced, .. } = self.function.compiled_for(&queue.device)?;
        let build = || slices::build(program, &self.context, name);
        let Some(Ok(program)) = sliced.as_ref().map(|it| it.get_or_init(build)) else { return Ok(events) };
        let mut loaded = Loaded::new(Kernel::new(program, name)?, parameters.len());
        loaded.load(self, &self.indirect.exec_info(&self.context, &queue.device))?;
        for slice in 0..slices::SLICES {
            let number = Argument::Data(Bytes::copy_from_slice(&slice.to_le_bytes()));
            loaded.kernel.set_argument(parameters.len() as u32, &number)?;
            let wait_list = events.last().map_or(wait_list, std::slice::from_ref);
            match loaded.kernel.launch(queue, range, EventArgs { wait_list, with_event: true }) {
                // The copy is built without the program's options, and may need more registers than the kernel itself.
                Err(_) if slice == 0 => break,
                launched => events.extend(launched?.map(Rc::new)),
            }
        }
        Ok(events)
    }

    /// A kernel with these arguments and no others, for queries.
    pub fn to_kernel(&self, device: &Device) -> ClResult<Kernel> {
        self.function.compiled_for(device)?;
        let mut loaded = self.function.fresh()?;
        loaded.load(self, &self.indirect.exec_info(&self.context, device))?;
        Ok(loaded.kernel)
    }

    /// The specification's checks, for a launch that is held and so cannot be put to the driver yet.
    pub fn check(&self, device: &Device, range: &NdRange) -> ClResult {
        let kernel = self.to_kernel(device)?;
        let info = Answers::collect(queries::WORK_GROUP, |name| kernel.work_group_info(device, name));
        let local_memory = info.number(CL_KERNEL_LOCAL_MEM_SIZE);
        ensure(local_memory <= device.info.number(CL_DEVICE_LOCAL_MEM_SIZE), CL_OUT_OF_RESOURCES)?;
        let Some(local) = range.local else { return Ok(()) };
        let local = &local[..range.dimensions()];
        let most = if device.quirks.understates_work_group_size {
            device.info.number(CL_DEVICE_MAX_WORK_GROUP_SIZE)
        } else {
            info.number(CL_KERNEL_WORK_GROUP_SIZE)
        };
        let items = local.iter().fold(1u64, |items, &side| items.saturating_mul(side as u64));
        let required = info.sizes(CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
        let as_required =
            local.iter().zip(&required).all(|(&side, &required)| required == 0 || side as u64 == required);
        ensure(items <= most && as_required, CL_INVALID_WORK_GROUP_SIZE)?;
        let sides = device.info.sizes(CL_DEVICE_MAX_WORK_ITEM_SIZES);
        ensure(local.iter().zip(sides).all(|(&side, most)| side as u64 <= most), CL_INVALID_WORK_ITEM_SIZE)?;
        let uniform = local
            .iter()
            .zip(range.global.unwrap_or_default())
            .all(|(&side, global)| global.is_multiple_of(side));
        // Every OpenCL 2 device has non-uniform groups, and no query for them.
        let is_second = device.needs((2, 0)).is_ok() && device.needs((3, 0)).is_err();
        ensure(
            uniform || is_second || device.info.number(CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT) != 0,
            CL_INVALID_WORK_GROUP_SIZE,
        )
    }
}
