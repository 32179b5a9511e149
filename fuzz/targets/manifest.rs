#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| node_readiness_guard::fuzzing::manifest(input));
