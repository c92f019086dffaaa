use crate::*;
use serde_json::json;
use tempfile::TempDir;

const GIB: u64 = 1 << 20;
const AMD: &str = "class/drm/card1/device";
const NEURON: &str = "devices/virtual/neuron_device/neuron2";

/// A folder that is both the library path and /sys.
struct Machine(TempDir);

impl Machine {
    /// Its libraries have no devices, which hides any real ones.
    fn new() -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        machine.files("", &[("none.c", "int nvmlInit_v2(void) { return 0; } int nvmlDeviceGetCount_v2(int *n) { return *n = 0; }
            int zesInit(void) { return 0x78000001; } int dcmi_init(void) { return 0; } int dcmi_get_card_list(int *n) { return *n = 0; }")]);
        for name in ["libnvidia-ml.so.1", "libze_loader.so.1", "libdcmi.so"] {
            compile(&machine.0.path().join(name), machine.0.path().join("none.c"), &[]);
        }
        machine
    }

    fn with(self, library: &str, source: &str, flags: &[&str]) -> Self {
        compile(
            &self.0.path().join(library),
            format!("{}/tests/stand-ins/{source}", env!("CARGO_MANIFEST_DIR")),
            flags,
        );
        self
    }

    fn files(&self, folder: &str, files: &[(&str, &str)]) -> &Self {
        files
            .iter()
            .for_each(|(name, content)| write(self.0.path().join(folder).join(name), content));
        self
    }

    fn run(&self, modes: &[(&str, &str)], arguments: &[&str]) -> Ran {
        let mut devices = command(
            &[&["devices", "--sysfs", self.0.path().to_str().unwrap()], arguments].concat(),
        );
        devices.envs(modes.iter().map(|(vendor, mode)| (format!("STAND_IN_{vendor}"), mode)));
        feed(devices.env("LD_LIBRARY_PATH", self.0.path()), "")
    }

    /// The first device, without its unknown readings.
    fn first(&self, vendor: &str, mode: &str) -> Value {
        let mut device = self.run(&[(vendor, mode)], &["--json"]).ends(0, "").json().remove(0);
        assert!(
            ["name", "memory_used_kb", "memory_total_kb"]
                .iter()
                .all(|key| device.get(key).is_some())
        );
        device.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        device
    }
}

#[test]
fn nvidia() {
    let machine = Machine::new().with("libnvidia-ml.so.1", "nvml.c", &[]);
    let identity = json!({"vendor": "nvidia", "index": 0, "name": "NVIDIA H100", "id": "GPU-1", "pci_address": "0000:3b:00.0", "file": "/dev/nvidia0", "driver": "550.54"});
    assert_eq!(machine.first("NVIDIA", "unsupported"), identity);
    let mut healthy = json!({
        "memory_used_kb": 11 * GIB, "memory_total_kb": 80 * GIB, "temperature_c": 41, "memory_ok": true, "ecc_corrected": 5,
        "ecc_uncorrected": 0, "processes": [{"pid": 4242, "memory_kb": GIB}, {"pid": 4243, "memory_kb": null}, {"pid": 4244, "memory_kb": null}],
    });
    healthy.as_object_mut().unwrap().extend(identity.as_object().unwrap().clone());
    assert_eq!(machine.first("NVIDIA", "healthy"), healthy);
    let faults = json!([
        "uncorrected memory errors, row remapping is pending or has failed",
        "fallen off the bus"
    ]);
    assert_eq!(machine.run(&[("NVIDIA", "faulty")], &["--json"]).column("fault"), faults);
    assert_eq!(machine.first("NVIDIA", "old")["memory_used_kb"], 12 * GIB);
    assert_eq!(machine.first("NVIDIA", "mig").get("file"), None);
    let row =
        "nvidia  0      NVIDIA H100  0000:3b:00.0  11G   80G    3          41C   0        ok\n";
    machine.run(&[], &[]).ends(0, row);
}

#[test]
fn intel() {
    for flags in [&[][..], &["-DOLD"]] {
        let machine = Machine::new().with("libze_loader.so.1", "ze.c", flags);
        machine.files(
            "bus/pci/devices/0000:9a:00.0",
            &[("drm/renderD129/dev", ""), ("drm/card1/dev", "")],
        );
        let id = format!("{:032x}", 0xab);
        let healthy = json!({
            "vendor": "intel", "index": 0, "name": "Intel Max 1550", "id": id, "driver": "1.3.27", "pci_address": "0000:9a:00.0",
            "file": "/dev/dri/renderD129", "card_file": "/dev/dri/card1", "memory_used_kb": 8 * GIB, "memory_total_kb": 128 * GIB, "temperature_c": 52,
            "memory_ok": true, "bus_ok": true, "processes": [{"pid": 4242, "memory_kb": GIB}],
        });
        assert_eq!(machine.first("INTEL", "healthy"), healthy);
        assert_eq!(
            machine.first("INTEL", "faulty")["fault"],
            "degraded memory, a poor PCIe link, needs a reset"
        );
        assert_eq!(
            machine.first("INTEL", "unsupported"),
            json!({"vendor": "intel", "index": 0, "name": "Intel Max 1550", "id": id, "driver": "1.3.27"})
        );
    }
}

#[test]
fn ascend() {
    let machine = Machine::new().with("libdcmi.so", "dcmi.c", &[]);
    let healthy = json!({
        "vendor": "huawei", "index": 0, "name": "Ascend 910B", "id": "3/0", "driver": "24.1", "pci_address": "0000:c1:00.0",
        "file": "/dev/davinci5", "memory_used_kb": 2 * GIB, "memory_total_kb": 64 * GIB, "temperature_c": 45, "memory_ok": true,
        "ecc_corrected": 7, "ecc_uncorrected": 0, "processes": [{"pid": 4242, "memory_kb": GIB}],
    });
    assert_eq!(machine.first("HUAWEI", "healthy"), healthy);
    assert_eq!(
        machine.first("HUAWEI", "faulty")["fault"],
        "uncorrected memory errors, a critical alarm"
    );
    assert_eq!(machine.first("HUAWEI", "ddr")["memory_used_kb"], GIB);
    assert_eq!(
        machine.first("HUAWEI", "unsupported"),
        json!({"vendor": "huawei", "index": 0, "id": "3/0", "driver": "24.1", "file": "/dev/davinci5"})
    );
    let second = machine.with("libdcmi.so", "dcmi.c", &["-DSECOND"]).first("HUAWEI", "healthy");
    assert_eq!(
        [&second["memory_used_kb"], &second["processes"]],
        [&healthy["memory_used_kb"], &healthy["processes"]]
    );
}

#[test]
fn amd() {
    let machine = Machine::new();
    machine.files(
        "class/drm",
        &[("card0/device/vendor", "0x1a03\n"), ("card1-DP-1/device/vendor", "0x1002\n")],
    );
    assert_eq!(
        machine
            .files(AMD, &[("vendor", "0x1002\n"), ("mem_info_vram_used", "N/A\n")])
            .first("", ""),
        json!({"vendor": "amd", "index": 0})
    );
    machine.files(
        AMD,
        &[
            ("product_name", "Instinct MI300X\n"),
            ("unique_id", "ab12\n"),
            ("uevent", "DRIVER=amdgpu\nPCI_SLOT_NAME=0000:05:00.0\n"),
            ("mem_info_vram_used", "1073741824\n"),
            ("mem_info_vram_total", "206158430208\n"),
            ("hwmon/hwmon4/temp2_input", "47000\n"),
            ("ras/umc_err_count", "ue: 0\nce: 3\n"),
            ("drm/renderD128/dev", ""),
            ("aer_dev_fatal", "DLP 0\nTOTAL_ERR_FATAL 0\n"),
        ],
    );
    let healthy = json!({
        "vendor": "amd", "index": 0, "name": "Instinct MI300X", "id": "ab12", "pci_address": "0000:05:00.0", "file": "/dev/dri/renderD128",
        "memory_used_kb": GIB, "memory_total_kb": 192 * GIB, "temperature_c": 47, "memory_ok": true, "bus_ok": true,
        "ecc_corrected": 3, "ecc_uncorrected": 0,
    });
    assert_eq!(machine.run(&[], &["--json"]).json().len(), 1);
    assert_eq!(machine.first("", ""), healthy);
    assert_eq!(
        machine.files(AMD, &[("ras/umc_err_count", "ue: 2\nce: 3\n")]).first("", "")["fault"],
        "uncorrected memory errors"
    );
    assert!(machine.files(AMD, &[("current_compute_partition", "CPX\n")]).first("", "")["memory_total_kb"].is_null());
}

#[test]
fn neuron() {
    let machine = Machine::new();
    let used = |core| format!("neuron_core{core}/stats/memory_usage/device_mem/total");
    machine.files(
        NEURON,
        &[
            ("info/architecture/device_name", "Trainium2\n"),
            (&used(0), "1073741824\n"),
            (&used(1), ""),
        ],
    );
    assert_eq!(
        machine.first("", ""),
        json!({"vendor": "aws", "index": 2, "name": "Trainium2", "file": "/dev/neuron2"})
    );
    machine.files(
        NEURON,
        &[
            (&used(1), "2147483648\n"),
            ("connected_devices", "1, 3\n"),
            ("stats/hardware/mem_ecc_uncorrected", "0\n"),
        ],
    );
    let old = json!({"vendor": "aws", "index": 2, "name": "Trainium2", "file": "/dev/neuron2", "memory_used_kb": 3 * GIB, "links": [1, 3], "ecc_uncorrected": 0, "memory_ok": true});
    assert_eq!(machine.first("", ""), old);
    machine.files("class/neuron_device", &[("neuron_soc/hbm_capacity", "96\n")]);
    let new = machine
        .files(
            NEURON,
            &[
                ("info/connected_devices", "\n"),
                ("health_status/unhealthy_components", "hbm,link_efa\n"),
            ],
        )
        .first("", "");
    let readings =
        ["memory_total_kb", "links", "memory_ok", "bus_ok", "fault"].map(|key| &new[key]);
    assert_eq!(json!(readings), json!([96 * GIB, [], false, false, "unhealthy: hbm,link_efa"]));
}

#[test]
fn absent_families_are_simply_absent() {
    let machine = Machine::new();
    assert_eq!(machine.run(&[], &[]).ends(0, "No accelerators found.").err, "");
    assert_eq!(machine.run(&[], &["--json"]).ends(0, "").out, "");
    // No machine that runs these tests is likely to have Huawei's library.
    std::fs::remove_file(machine.0.path().join("libdcmi.so")).unwrap();
    assert_eq!(machine.run(&[], &[]).ends(0, "").err, "");
    machine.files("", &[("libdcmi.so", "no library")]).run(&[], &[]).ends(1, "huawei: ");
    run(&["devices", "--sysfs", "/no/folder"]).ends(1, "/no/folder is not a folder");
}

#[test]
fn a_family_that_fails_is_named_and_hides_no_other() {
    let machine = Machine::new()
        .with("libnvidia-ml.so.1", "nvml.c", &[])
        .with("libze_loader.so.1", "ze.c", &[])
        .with("libdcmi.so", "dcmi.c", &[]);
    machine.files(AMD, &[("vendor", "0x1002\n")]).files(NEURON, &[("core_count", "2")]);
    let all = |mode| ["NVIDIA", "INTEL", "HUAWEI"].map(|vendor| (vendor, mode));
    for (mode, complaint) in
        [("hanging", "no answer within 3 s"), ("crashing", "SIGABRT"), ("broken", "")]
    {
        let ran = machine.run(&all(mode), &["--json", "--timeout", "3"]);
        assert_eq!(
            (ran.ends(1, complaint).column("vendor"), ran.err.lines().count()),
            (json!(["amd", "aws"]), 3)
        );
    }
    for file in [format!("{AMD}/product_name"), format!("{NEURON}/connected_devices")] {
        assert!(
            Command::new("mkfifo").arg(machine.0.path().join(file)).status().unwrap().success()
        );
    }
    let ran = machine.run(&[], &["--json", "--timeout", "3"]);
    ran.ends(1, "amd: no answer").ends(1, "aws: no answer");
    assert_eq!(ran.column("vendor"), json!(["huawei", "intel", "nvidia", "nvidia"]));
}
