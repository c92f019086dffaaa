//! Loads a vendor's library at run time.

use libloading::Library;
use std::mem::ManuallyDrop;

/// It stays loaded, since these libraries start threads.
pub struct Loaded(ManuallyDrop<Library>);

/// Whether the loader found no such library, as opposed to one that it cannot load.
pub fn is_absent(error: &libloading::Error, name: &str) -> bool {
    error.to_string().starts_with(&format!("{name}: cannot open shared object file: No such file"))
}

impl Loaded {
    /// The first of these that exists.
    pub fn first(names: &[&str]) -> Result<Option<Self>, String> {
        for name in names {
            // SAFETY: its initialisers are the vendor's, and run in a process that does nothing else.
            match unsafe { Library::new(name) } {
                Ok(library) => return Ok(Some(Self(ManuallyDrop::new(library)))),
                Err(error) if is_absent(&error, name) => {}
                Err(error) => return Err(error.to_string()),
            }
        }
        Ok(None)
    }

    /// # Safety
    /// `F` is the function's type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Option<F> {
        // SAFETY: the caller's, and the library is never unloaded.
        unsafe { self.0.get::<F>(name.as_bytes()).ok().map(|symbol| *symbol) }
    }
}

/// Calls a function that returns 0 for success, with a type taken from its arguments'.
/// The result is `None` if the library lacks it. Needs `unsafe`.
macro_rules! call {
    ($library:expr, $name:expr $(, $argument:expr => $type:ty)*) => {
        $library.function::<unsafe extern "C" fn($($type),*) -> i32>($name).map(|function| function($($argument),*))
    };
}
pub(crate) use call;

/// The text in a C buffer, unless it is empty or a vendor's word for "unknown".
pub fn text(buffer: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next()?).trim().to_owned();
    Some(text).filter(|text| !text.is_empty() && !text.eq_ignore_ascii_case("unknown"))
}
