//! Contexts.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use opencl_sys::*;
use parking_lot::Mutex;
use telecl_proto::v1::ImageFormat;
use telecl_proto::{ClResult, check, ensure};

use super::api::create;
use super::device::{Device, raw_list};
use super::extensions::Extensions;

/// Takes the driver's message and its private bytes, on any thread.
pub type Listener = Box<dyn Fn(&[u8], &[u8]) + Send + Sync>;

owned!(Handle, cl_context, deferred clReleaseContext);

pub struct Context {
    handle: Arc<Handle>,
    /// No other context of the process ever has this number.
    pub key: u64,
    /// There is at least one.
    pub devices: Vec<Arc<Device>>,
    /// The slabs of SVM that stand in for USM: each one's address, and the bit of its kind.
    pub(super) stand_ins: Mutex<BTreeMap<usize, u32>>,
    released: Option<mpsc::Sender<u64>>,
}

impl Context {
    /// The context sends its key to `released` when it is dropped.
    pub fn new(
        devices: Vec<Arc<Device>>,
        properties: &[i64],
        listener: Option<Listener>,
        released: mpsc::Sender<u64>,
    ) -> ClResult<Self> {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let platform = devices.first().ok_or(CL_INVALID_VALUE)?.platform;
        ensure(devices.iter().all(|device| device.platform == platform), CL_INVALID_DEVICE)?;
        // The values of other properties are pointers into the client.
        let plain =
            [CL_CONTEXT_INTEROP_USER_SYNC as i64, telecl_proto::queries::CONTEXT_SHOW_DIAGNOSTICS_INTEL];
        ensure(
            properties.chunks(2).all(|pair| pair.len() == 2 && plain.contains(&pair[0])),
            CL_INVALID_PROPERTY,
        )?;
        let mut list = vec![CL_CONTEXT_PLATFORM, platform as isize];
        list.extend(properties.iter().map(|&word| word as isize).chain([0]));

        let notify = listener.is_some().then_some(relay as _);
        // The listener is leaked, since the driver may call it for as long as any of the context's objects lives.
        let data = listener.map_or(null_mut(), |listener| Box::into_raw(Box::new(listener)).cast());
        let ids = raw_list(&devices);
        let raw = create(|code| {
            // SAFETY: the list is terminated and has no pointer but the platform, and `data` is what `relay` expects.
            Ok(unsafe {
                cl!(clCreateContext(list.as_ptr(), ids.len() as u32, ids.as_ptr(), notify, data, code))
            })
        })?;
        let key = KEYS.fetch_add(1, Ordering::Relaxed);
        Ok(Self {
            handle: Handle(raw).into(),
            key,
            devices,
            stand_ins: Mutex::default(),
            released: Some(released),
        })
    }

    /// The same context, for objects that the worker makes for itself. Holding this does not put off the message that
    /// the original has been dropped.
    pub fn for_own_use(&self) -> Arc<Self> {
        Arc::new(Self {
            handle: self.handle.clone(),
            key: self.key,
            devices: self.devices.clone(),
            stand_ins: Mutex::default(),
            released: None,
        })
    }

    pub(super) fn raw(&self) -> cl_context {
        self.handle.0
    }

    /// The first device, which answers questions about the driver as a whole.
    pub fn device(&self) -> &Arc<Device> {
        &self.devices[0]
    }

    pub fn has_only_cpus(&self) -> bool {
        self.devices.iter().all(|device| device.is_cpu())
    }

    pub fn has_unified_memory(&self) -> bool {
        self.function(|all| all.free).is_ok()
    }

    pub fn has_device_addresses(&self) -> bool {
        self.function(|all| all.set_address).is_ok()
    }

    /// An extension's function, if any of its devices has it.
    pub(super) fn function<F>(&self, pick: impl Fn(&Extensions) -> Option<F>) -> ClResult<F> {
        self.devices.iter().find_map(|device| pick(device.extensions())).ok_or(CL_INVALID_OPERATION)
    }

    pub fn image_formats(&self, flags: u64, image_type: u32) -> ClResult<Vec<ImageFormat>> {
        let mut count = 0;
        // SAFETY: this asks only for the count.
        check(unsafe {
            cl!(clGetSupportedImageFormats(self.raw(), flags, image_type, 0, null_mut(), &mut count))
        })?;
        let mut formats = vec![[0u32; 2]; count as usize];
        if count > 0 {
            let out = formats.as_mut_ptr().cast();
            // SAFETY: a format is two 32-bit numbers, and there is room for `count` of them.
            check(unsafe {
                cl!(clGetSupportedImageFormats(self.raw(), flags, image_type, count, out, null_mut()))
            })?;
        }
        Ok(formats
            .into_iter()
            .map(|[channel_order, channel_type]| ImageFormat { channel_order, channel_type })
            .collect())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // The receiver is gone only while the process is ending.
        let _ = self.released.as_ref().map(|released| released.send(self.key));
    }
}

unsafe extern "C" fn relay(text: *const c_char, private: *const c_void, size: usize, data: *mut c_void) {
    // SAFETY: the driver passes a terminated string, if it passes any.
    let text = if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() };
    let private = if private.is_null() {
        &[]
    } else {
        // SAFETY: the driver passes `size` bytes.
        unsafe { std::slice::from_raw_parts(private.cast(), size) }
    };
    // SAFETY: `data` is the listener that `Context::new` has leaked.
    let listener = unsafe { &*data.cast::<Listener>() };
    listener(text, private);
}
