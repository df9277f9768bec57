//! `cl_khr_command_buffer_mutable_dispatch`.

use std::ffi::c_void;

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::args::*;
use super::pointers::*;
use crate::api::mutable_dispatch::{self, Update};
use crate::api::{kernel, pointers};
use crate::objects::Dispatch;

calls!(
    fn clUpdateMutableCommandsKHR(
        buffer: *mut c_void,
        count: cl_uint,
        #[In(count)] types: *const cl_uint,
        #[In(count)] configs: *mut *const cl_mutable_dispatch_config_khr,
    ) {
        let mut update = Update::begin(get(buffer)?)?;
        for (kind, config) in types.list()?.zip(configs.list()?) {
            ensure(kind == CL_STRUCTURE_TYPE_MUTABLE_DISPATCH_CONFIG_KHR, CL_INVALID_VALUE)?;
            wrap!(
                #[In(1)]
                config
            );
            // SAFETY: the specification requires the program to pass such a structure.
            unsafe { apply(&mut update, &config.get(0).ok_or(CL_INVALID_VALUE)?) }?;
        }
        update.commit()
    }

    fn clGetMutableCommandInfoKHR(
        command: *mut c_void,
        name: cl_uint,
        size: usize,
        #[OutBytes(size)] value: *mut c_void,
        #[Out] size_out: *mut usize,
    ) {
        answer(mutable_dispatch::info(&get(command)?, name), value, size_out)
    }
);

/// # Safety
/// Each pointer in `config`, and in its lists, is null or leads to as much as the specification says.
unsafe fn apply(update: &mut Update, config: &cl_mutable_dispatch_config_khr) -> ClResult {
    let (offset, global, local) =
        (config.global_work_offset, config.global_work_size, config.local_work_size);
    let fields = [
        (!offset.is_null(), CL_MUTABLE_DISPATCH_GLOBAL_OFFSET_KHR),
        (!global.is_null(), CL_MUTABLE_DISPATCH_GLOBAL_SIZE_KHR),
        (!local.is_null(), CL_MUTABLE_DISPATCH_LOCAL_SIZE_KHR),
        (config.num_args > 0 || config.num_svm_args > 0, CL_MUTABLE_DISPATCH_ARGUMENTS_KHR),
        (config.num_exec_infos > 0, CL_MUTABLE_DISPATCH_EXEC_INFO_KHR),
    ];
    let fields = fields.into_iter().filter_map(|(is_given, field)| is_given.then_some(field)).sum();
    let Dispatch { kernel, range, .. } =
        update.edit(&get(config.command)?, fields, config.work_dim as usize)?;
    let (dimensions, arguments, svm, infos) =
        (range.dimensions, config.arg_list, config.arg_svm_list, config.exec_info_list);
    wrap!(
        #[In(dimensions)]
        offset,
        #[In(dimensions)]
        global,
        #[In(dimensions)]
        local
    );
    wrap!(
        #[In(config.num_args)]
        arguments,
        #[In(config.num_svm_args)]
        svm,
        #[In(config.num_exec_infos)]
        infos
    );
    range.offset = offset.sizes().or(range.offset);
    range.global = global.sizes().or(range.global);
    range.local = local.sizes().or(range.local);
    for cl_mutable_dispatch_arg_khr { arg_index, arg_size, arg_value } in arguments.list()? {
        wrap!(
            #[InBytes(arg_size)]
            arg_value
        );
        kernel::set_argument(kernel, arg_index, arg_size, arg_value.raw())?;
    }
    svm.list()?.try_for_each(|it| pointers::set_svm_argument(kernel, it.arg_index, it.arg_value as usize))?;
    for cl_mutable_dispatch_exec_info_khr { param_name, param_value_size, param_value } in infos.list()? {
        wrap!(
            #[InBytes(param_value_size)]
            param_value
        );
        pointers::set_exec_info(kernel, param_name, param_value_size, param_value.raw())?;
    }
    Ok(())
}
