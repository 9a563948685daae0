//! Query plans as plain data, the name and type resolution that builds them, and their rewrites.

mod asof;
mod calls;
mod correlated;
mod domain;
mod estimate;
mod exchange;
mod explain;
mod grouping_sets;
mod plan;
mod preview;
mod relation;
mod reshape;
mod reuse;
mod rules;
mod sample;
mod selection;
mod series;
mod sets;
mod sides;
mod source;
mod upkeep;

pub use asof::AsofTerm;
pub use calls::{
    AggregateCall, CallOptions, FrameBound, FrameUnits, Order, WindowCall, WindowKey, call_names,
    is_aggregate,
};
pub use correlated::Attachment;
pub use cupful_aggregate::Phase;
pub use cupful_join::JoinKind;
pub use exchange::Exchange;
pub use plan::{Column, Ids, Node, Plan};
pub use relation::{Named, Relation, UnknownColumn, same_name};
pub use reshape::Pivot;
pub use rules::optimize;
pub use sample::SampleSize;
pub use selection::Selection;
pub use sides::Sides;
pub use source::Source;
pub use upkeep::{Groups, Upkeep};
