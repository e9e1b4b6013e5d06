//! Every integration test, in one binary so that the library is linked once.

mod allocations;
mod case;
mod commands;
mod cpu;
mod cuda;
mod data;
mod diagnostics;
mod draw;
mod export;
mod fixtures;
mod language;
mod library;
mod masks;
mod pass_chains;
mod passes;
mod peers;
mod random_networks;
mod reference;
mod reference_engine;
mod runs;
mod sandbox;
mod transcript;
mod workloads;
