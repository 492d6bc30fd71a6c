//! Gives unused memory back to the kernel.

use std::time::Duration;

/// Often enough that a burst's memory is back within seconds, and too seldom to slow calls.
const PERIOD: Duration = Duration::from_secs(1);

/// The allocator does so by itself only as it allocates, which a quiet process hardly does.
pub async fn keep_returning() {
    loop {
        tokio::time::sleep(PERIOD).await;
        mimalloc::collect(false);
    }
}
