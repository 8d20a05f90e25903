//! Programs that run under limits, with rights, or in crowded address spaces.
