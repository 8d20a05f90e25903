//! What a command leaves behind, and says, when it is stopped.
