//! SGI's libjob, which knows the job container that `/proc/oomkilled` names.

type GetJid = unsafe extern "C" fn(libc::pid_t) -> u64;

/// The container of this process. slurmstepd leaves it when the first task joins, so ask in init.
pub fn own_container() -> Result<u64, &'static str> {
    // SAFETY: the name is a C string, and the library is the system's own.
    let library = unsafe { libc::dlopen(c"libjob.so".as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
    if library.is_null() {
        return Err("libjob.so cannot be loaded");
    }
    // SAFETY: the handle is open until the last line, and the symbol, if present, has this type.
    let container = unsafe {
        let symbol = libc::dlsym(library, c"job_getjid".as_ptr());
        let function = std::mem::transmute::<*mut libc::c_void, Option<GetJid>>(symbol);
        let container = function.map(|job_getjid| job_getjid(libc::getpid()));
        libc::dlclose(library);
        container
    };
    match container {
        None => Err("libjob.so has no job_getjid"),
        Some(u64::MAX) => Err("this step is in no job container"),
        Some(container) => Ok(container),
    }
}
