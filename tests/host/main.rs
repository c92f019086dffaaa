//! The built library under a stand-in for slurmstepd, on a node made of files. It needs no root.

mod arguments;
mod attribution;
mod build;
mod devices;
mod failed_reads;
mod faults;
mod group_kill;
mod handover;
mod launch;
mod library;
mod node;
mod oomkilled;
mod outputs;
mod platforms;
mod samples;
mod stepd;
mod storms;
