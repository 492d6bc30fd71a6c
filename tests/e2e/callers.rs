//! Callers that leave.
