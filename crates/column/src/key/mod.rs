//! Narrow keys: columns packed into machine words, and the table that numbers distinct keys.

mod coding;
mod index;
mod interner;
mod layout;
mod lookup;
mod packer;
mod stored;
mod table;
#[cfg(test)]
mod tests;
mod words;

pub use coding::Coding;
pub use index::KeyIndex;
pub use interner::CodeCache;
pub use layout::Layout;
pub use packer::{Packed, Packer};
pub use table::KeyTable;
