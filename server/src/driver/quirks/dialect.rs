//! How each driver splits a build's options and searches for headers. The client finds its own headers, so it
//! has to do as the driver would have done on its machine.

use opencl_sys::{CL_DEVICE_VERSION, CL_PLATFORM_NAME};
use telecl_proto::v1::Dialect;

use crate::driver::Platform;

impl Platform {
    pub fn dialect(&self) -> Dialect {
        let name = self.info.text(CL_PLATFORM_NAME);
        let device = &self.devices[self.default_device].info;
        // The specification lets double quotes enclose a folder's name, and has embedded headers found first.
        let specified = Dialect { separators: " \t\r\n".into(), quotes: "\"".into(), ..Dialect::default() };
        if device.text(CL_DEVICE_VERSION).contains("PoCL") {
            // PoCL saves the source in its cache, and puts `-I.` before the program's options.
            Dialect { searches_current_folder_first: true, ..specified }
        } else if device.has_extension("cl_nv_compiler_options") {
            // NVIDIA's driver takes apostrophes as quotes, and a tab as part of an option. It has `-I.` first,
            // and leaves clang's system folders in the search.
            Dialect {
                separators: " ".into(),
                quotes: "\"'".into(),
                has_escapes: false,
                searches_current_folder_first: true,
                has_source_in_current_folder: true,
                searches_system_folders: true,
                searches_embedded_headers_last: false,
                has_source_name_option: false,
            }
        } else if name.starts_with("Intel") {
            // Intel's runtimes share a compiler that lays the source and the embedded headers over the current
            // folder. A name in angle brackets is looked for there only after the `-I` folders.
            Dialect {
                separators: " \t".into(),
                has_escapes: true,
                has_source_name_option: true,
                has_source_in_current_folder: true,
                searches_system_folders: true,
                ..specified
            }
        } else if name == "rusticl" || name == "Oclgrind" {
            // Both give clang the source under a relative name, and add the embedded headers' folder last.
            // Oclgrind splits options only at spaces.
            let separators = if name == "Oclgrind" { " ".into() } else { specified.separators.clone() };
            Dialect {
                separators,
                has_source_in_current_folder: true,
                searches_embedded_headers_last: true,
                ..specified
            }
        } else {
            specified
        }
    }
}
