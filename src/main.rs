fn main() -> std::process::ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_only_built_in_name_services();
    node_readiness_guard::run()
}

/// Makes glibc ignore the host's `nsswitch.conf`, and look names up in its own files and in DNS.
///
/// A static glibc would otherwise load the host's NSS modules, such as `myhostname` or `mdns4_minimal`. Those are
/// built for the host's own glibc, and crash the process.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[expect(unsafe_code, reason = "glibc offers this only as a C function")]
fn use_only_built_in_name_services() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // `passwd` is read to find the home directory when HOME is not set.
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both arguments are static C strings, and no other thread has started yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
