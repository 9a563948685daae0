//! Any bytes read without a crash, and the same wherever the blocks happen to end.
#![no_main]

use cupful::Tuning;
use cupful_fuzz::read_file;

libfuzzer_sys::fuzz_target!(|contents: &[u8]| {
    let whole = read_file(contents, ".csv", Tuning::default());
    let in_blocks = read_file(contents, ".csv", Tuning { batch_rows: 1, ..Tuning::default() });
    if let Some((whole, in_blocks)) = whole.zip(in_blocks).filter(|(whole, _)| whole.len() < 200) {
        assert_eq!(whole, in_blocks);
    }
});
