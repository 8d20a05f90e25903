//! What results say of the parts of a run that they miss.
