//! What x86-64 instructions read, write and compute.
