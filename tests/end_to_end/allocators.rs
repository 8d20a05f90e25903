//! Heap blocks of the allocators that programs link.
