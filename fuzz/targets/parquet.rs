//! Any bytes read without a crash.
#![no_main]

libfuzzer_sys::fuzz_target!(|contents: &[u8]| {
    cupful_fuzz::read_file(contents, ".parquet", cupful::Tuning::default());
});
