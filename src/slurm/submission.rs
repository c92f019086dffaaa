//! The options that `sbatch` has been given. SPANK has no call for that, so this uses Slurm's internal ones.

use std::ffi::{CStr, c_char, c_void};

type Get = unsafe extern "C" fn(*mut c_void, *const c_char) -> *const c_char;

pub struct Submission {
    options: *mut c_void,
    get: Get,
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name outlives the call.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|it| !it.is_null())
}

impl Submission {
    /// `None` outside `sbatch`, or if that does not export what we need.
    pub fn find() -> Option<Self> {
        symbol(c"sbopt")?;
        // SAFETY: the function has this signature in every release from 20.11 to 26.05.
        let get = unsafe { std::mem::transmute::<*mut c_void, Get>(symbol(c"slurm_option_get")?) };
        Some(Self { options: symbol(c"opt")?, get })
    }

    /// An option's value, as `sbatch --verbose` shows it.
    pub fn get(&self, name: &CStr) -> Option<String> {
        // SAFETY: `options` is sbatch's own. Slurm returns null or a new string, which lives as long as sbatch.
        unsafe {
            let value = (self.get)(self.options, name.as_ptr());
            (!value.is_null()).then(|| CStr::from_ptr(value).to_string_lossy().into())
        }
    }
}
