//! What `fissile deploy` uploads, refuses and leaves.
