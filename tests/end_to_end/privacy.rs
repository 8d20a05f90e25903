//! Who may read what is made from a trace, and what it leaves out.
