//! Query plans as plain data, the name and type resolution that builds them, and their rewrites.

mod asof;
mod calls;
mod estimate;
mod explain;
mod plan;
mod relation;
mod rules;
mod selection;
mod source;

pub use asof::AsofTerm;
pub use calls::{
    AggregateCall, CallOptions, FrameBound, FrameUnits, Order, WindowCall, WindowKey, is_aggregate,
};
pub use cupful_join::JoinKind;
pub use plan::{Column, Ids, Node, Plan};
pub use relation::{Named, Relation};
pub use rules::optimize;
pub use selection::{Attachment, Selection};
pub use source::Source;
