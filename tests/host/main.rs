//! The built library under a stand-in for slurmstepd, on a node made of files. It needs no root.

mod arguments;
mod attribution;
mod build;
mod devices;
mod faults;
mod library;
mod node;
mod oomkilled;
mod outputs;
mod stepd;
mod storms;
