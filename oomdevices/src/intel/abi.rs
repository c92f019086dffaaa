//! The structures of Level Zero's `zes_api.h`. A test holds them against the real header.
//!
//! Fields that are not read are merged into padding.

use std::ffi::c_void;

/// A structure that starts with its type.
pub trait Typed: Sized {
    fn empty() -> Self;
}

macro_rules! structures {
    ($($name:ident = $c_name:literal, $stype:literal { $($field:ident: $type:ty $(= $c_field:literal)?,)+ })+) => {
        $(
            #[repr(C)]
            pub struct $name {
                stype: u32,
                next: *mut c_void,
                $(pub $field: $type,)+
            }

            impl Typed for $name {
                fn empty() -> Self {
                    // SAFETY: it holds only numbers and pointers, for which zero is valid.
                    Self { stype: $stype, ..unsafe { std::mem::zeroed() } }
                }
            }
        )+

        /// Assertions for a C compiler, of every size, offset and type number.
        #[cfg(test)]
        pub fn assertions() -> Vec<String> {
            let mut all = Vec::new();
            $(
                all.push(format!("sizeof(zes_{}_t) == {}", $c_name, size_of::<$name>()));
                all.push(format!("ZES_STRUCTURE_TYPE_{} == {}", $c_name.to_uppercase(), $stype));
                $($(all.push(format!(
                    "offsetof(zes_{0}_t, {1}) == {2} && sizeof(((zes_{0}_t *)0)->{1}) == {3}",
                    $c_name, $c_field, std::mem::offset_of!($name, $field), size_of::<$type>()
                ));)?)+
            )+
            all
        }
    };
}

structures! {
    DeviceProperties = "device_properties", 0x01 {
        core_stype: u32 = "core.stype",
        _core: [u64; 11],
        uuid: [u8; 16] = "core.uuid",
        name: [u8; 256] = "core.name",
        _subdevices_serial_board_brand: [u32; 49],
        model: [u8; 64] = "modelName",
        _vendor: [u8; 64],
        driver: [u8; 64] = "driverVersion",
    }
    PciProperties = "pci_properties", 0x02 {
        address: [u32; 4] = "address",
        _speed_and_counters: [u64; 3],
    }
    MemoryProperties = "mem_properties", 0x0b {
        _type_and_subdevice: [u32; 3],
        location: u32 = "location",
        physical_size: u64 = "physicalSize",
        _bus: [i32; 2],
    }
    TemperatureProperties = "temp_properties", 0x14 {
        sensor: u32 = "type",
        _rest: [u64; 3],
    }
    DeviceState = "device_state", 0x15 {
        reset: u32 = "reset",
        _repaired: u32,
    }
    ProcessState = "process_state", 0x16 {
        pid: u32 = "processId",
        memory: u64 = "memSize",
        _shared_and_engines: [u64; 2],
    }
    PciState = "pci_state", 0x17 {
        status: u32 = "status",
        _issues_and_speed: [u64; 3],
    }
    MemoryState = "mem_state", 0x1e {
        health: u32 = "health",
        free: u64 = "free",
        size: u64 = "size",
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    #[test]
    #[ignore = "needs Level Zero's header, from libze-dev: run `make test`"]
    fn the_layouts_are_those_of_the_real_header() {
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let mut source = compiler.stdin.take().unwrap();
        writeln!(source, "#include <stddef.h>\n#include <level_zero/zes_api.h>").unwrap();
        for assertion in super::assertions() {
            writeln!(source, "_Static_assert({assertion}, {assertion:?});").unwrap();
        }
        drop(source);
        assert!(compiler.wait().unwrap().success());
    }
}
