//! Safe calls into Slurm.

pub mod allocator;
#[allow(dead_code, non_camel_case_types)]
#[cfg(not(feature = "bindgen"))]
mod bindings;
#[allow(dead_code, non_camel_case_types)]
#[cfg(feature = "bindgen")]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}
pub mod log;
pub mod orphan;
pub mod submission;

use bindings as sys;
pub use bindings::spank_t;
use oomparse::Printable;
use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The release that this library is built for, which is the only one that loads it.
pub const SLURM_VERSION: u32 = include!(concat!(env!("OUT_DIR"), "/slurm_version.rs"));

pub const fn is_before(year: u32, month: u32) -> bool {
    SLURM_VERSION < year << 16 | month << 8
}

/// The file that Slurm loaded this library from, with links resolved.
pub fn plugin_path() -> PathBuf {
    // SAFETY: zeros are a valid `Dl_info`. The name, if set, lives as long as the library.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(plugin_path as *const libc::c_void, &mut info);
        if info.dli_fname.is_null() { c"/" } else { CStr::from_ptr(info.dli_fname) }
    };
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// An option's value, with the form that `--help` shows.
#[derive(Clone, Copy)]
pub enum Value {
    Required(&'static CStr),
    Optional(&'static CStr),
}

/// The handle of one hook call. It lives on the caller's stack, so it is never kept.
pub struct Spank(sys::spank_t);

macro_rules! items {
    ($($name:ident: $item:ident as $type:ty,)+) => {
        impl Spank {
            $(pub fn $name(&self) -> Option<$type> {
                let mut value: $type = 0;
                // SAFETY: the handle is live, and spank.h gives this item a pointer to this type.
                let status = unsafe { sys::spank_get_item(self.0, sys::$item, &raw mut value) };
                (status == 0).then_some(value)
            })+
        }
    };
}

items! {
    job_uid: S_JOB_UID as libc::uid_t,
    job_gid: S_JOB_GID as libc::gid_t,
    job_id: S_JOB_ID as u32,
    node_index: S_JOB_NODEID as u32,
    step_id: S_JOB_STEPID as u32,
    node_count: S_JOB_NNODES as u32,
    local_task_count: S_JOB_LOCAL_TASK_COUNT as u32,
    job_memory_mb: S_JOB_ALLOC_MEM as u64,
    array_job_id: S_JOB_ARRAY_ID as u32,
    array_task_id: S_JOB_ARRAY_TASK_ID as u32,
    task_global_id: S_TASK_GLOBAL_ID as u32,
    task_pid: S_TASK_PID as libc::pid_t,
    task_exit_status: S_TASK_EXIT_STATUS as c_int,
}

impl Spank {
    /// # Safety
    /// `handle` is the one that Slurm passed to a hook that has not returned.
    pub unsafe fn new(handle: sys::spank_t) -> Self {
        Self(handle)
    }

    pub fn is_remote(&self) -> bool {
        // SAFETY: the handle is live.
        unsafe { sys::spank_remote(self.0) == 1 }
    }

    pub fn supplementary_groups(&self) -> Vec<u32> {
        let (mut list, mut count): (*const libc::gid_t, c_int) = (std::ptr::null(), 0);
        // SAFETY: the handle is live. Slurm gives its own list and that list's length, which outlive the call.
        unsafe {
            let status = sys::spank_get_item(
                self.0,
                sys::S_JOB_SUPPLEMENTARY_GIDS,
                &raw mut list,
                &raw mut count,
            );
            if status != 0 || list.is_null() {
                return Vec::new();
            }
            std::slice::from_raw_parts(list, count.try_into().unwrap_or(0)).to_vec()
        }
    }

    /// It works only in init, and Slurm copies the texts. The callback gets `val` as its first argument.
    pub fn register_option(
        &self,
        name: &CStr,
        value: Value,
        usage: &CStr,
        val: c_int,
        cb: sys::spank_opt_cb_f,
    ) {
        let (has_arg, form) = match value {
            Value::Required(form) => (1, form),
            Value::Optional(form) => (2, form),
        };
        let [name, arginfo, usage] = [name, form, usage].map(|text| text.as_ptr().cast_mut());
        let mut option = sys::spank_option { name, arginfo, usage, has_arg, val, cb };
        // SAFETY: the handle is live, and the option and its texts outlive the call.
        unsafe { sys::spank_option_register(self.0, &raw mut option) };
    }

    pub fn set_job_variable(&self, name: &CStr, value: &CStr) {
        // SAFETY: the handle is live, and Slurm copies the texts.
        unsafe { sys::spank_setenv(self.0, name.as_ptr(), value.as_ptr(), 1) };
    }

    /// A variable of the job's environment, which its user controls.
    pub fn job_variable(&self, name: &CStr) -> Option<String> {
        self.long_job_variable(name, 256, |value| Printable::new(value).to_string())
    }

    /// `None` also if it needs more than `bytes`. The buffer is not zeroed, since each page in use is charged to the job.
    pub fn long_job_variable<T>(
        &self,
        name: &CStr,
        bytes: usize,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let mut buffer = Vec::<std::ffi::c_char>::with_capacity(bytes);
        // SAFETY: the handle is live. Slurm writes at most so many bytes, and if it succeeds, they end with a zero.
        unsafe {
            let status = sys::spank_getenv(
                self.0,
                name.as_ptr(),
                buffer.as_mut_ptr(),
                bytes.try_into().ok()?,
            );
            (status == 0).then(|| read(CStr::from_ptr(buffer.as_ptr()).to_bytes()))
        }
    }
}
