#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| node_readiness_guard::fuzzing::record(input));
