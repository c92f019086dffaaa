//! The options that `sbatch` has been given. SPANK has no call for that, so this uses Slurm's internal ones.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

type Get = unsafe extern "C" fn(*mut c_void, *const c_char) -> *const c_char;
type IsSet = unsafe extern "C" fn(*mut c_void, *const c_char) -> bool;
type Set = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char, bool) -> c_int;
type Unset = unsafe extern "C" fn(*const c_char) -> c_int;

pub struct Submission {
    options: *mut c_void,
    get: Get,
    is_set: IsSet,
    set: Set,
    unset_job_variable: Unset,
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name outlives the call.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|it| !it.is_null())
}

impl Submission {
    /// `None` outside `sbatch`, or if that does not export what we need.
    pub fn find() -> Option<Self> {
        use std::mem::transmute;
        symbol(c"sbopt")?;
        // SAFETY: the functions have these signatures in every release from 20.11 to 26.05.
        unsafe {
            Some(Self {
                options: symbol(c"opt")?,
                get: transmute::<*mut c_void, Get>(symbol(c"slurm_option_get")?),
                is_set: transmute::<*mut c_void, IsSet>(symbol(c"slurm_option_isset")?),
                set: transmute::<*mut c_void, Set>(symbol(c"slurm_option_set")?),
                unset_job_variable: transmute::<*mut c_void, Unset>(symbol(
                    c"spank_unset_job_env",
                )?),
            })
        }
    }

    /// An option's value, as `sbatch --verbose` shows it.
    pub fn get(&self, name: &str) -> Option<String> {
        let name = CString::new(name).ok()?;
        // SAFETY: `options` is sbatch's own. Slurm returns null or a new string, which lives as long as sbatch.
        unsafe {
            let value = (self.get)(self.options, name.as_ptr());
            (!value.is_null())
                .then(|| oomparse::Printable::new(CStr::from_ptr(value).to_bytes()).to_string())
        }
    }

    /// By the command line, the script or the environment.
    pub fn is_set(&self, name: &str) -> bool {
        // SAFETY: `options` is sbatch's own, and the name outlives the call.
        CString::new(name).is_ok_and(|name| unsafe { (self.is_set)(self.options, name.as_ptr()) })
    }

    /// Returns whether sbatch has taken the value.
    pub fn set(&self, name: &str, value: &str) -> bool {
        let (Ok(name), Ok(value)) = (CString::new(name), CString::new(value)) else { return false };
        // SAFETY: `options` is sbatch's own, and Slurm keeps neither text.
        unsafe { (self.set)(self.options, name.as_ptr(), value.as_ptr(), false) == 0 }
    }

    /// Keeps one of our options from the job, and so from the jobs that it submits.
    pub fn withhold(&self, option: &CStr) {
        let name = format!(
            "_SLURM_SPANK_OPTION_oom_detect_{}",
            option.to_string_lossy().replace('-', "_")
        );
        let Ok(for_slurm) = CString::new(name.clone()) else { return };
        // SAFETY: the name outlives the call, and sbatch has one thread while it reads its options.
        unsafe {
            (self.unset_job_variable)(for_slurm.as_ptr());
            std::env::remove_var(name);
        }
    }
}
