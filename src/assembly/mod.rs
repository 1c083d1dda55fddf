//! Where the plain parts meet the instruments: the public constructors of queues and informers, and that of an
//! elector.
//!
//! Like client-go's package `informers`, it stands above the machinery that it builds. Users reach its types through
//! `workqueue` and `informer`.

mod candidate;
mod factory;
mod informer;
mod informer_options;
mod queue_builder;

pub(crate) use candidate::Candidate;
pub(crate) use factory::AnyInformer;
pub use factory::InformerFactory;
pub use informer_options::InformerOptions;
pub use queue_builder::QueueBuilder;
