//! Tells whoever has subscribed that something has happened.

use std::sync::Arc;

use parking_lot::RwLock;

type Listener<T> = Box<dyn Fn(&T) + Send + Sync>;

/// Listeners are called at once, in the order in which they subscribed, so they must be quick.
pub struct Signal<T>(Arc<RwLock<Vec<Listener<T>>>>);

impl<T> Default for Signal<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Signal<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Signal<T> {
    pub fn subscribe(&self, listener: impl Fn(&T) + Send + Sync + 'static) {
        self.0.write().push(Box::new(listener));
    }

    pub fn emit(&self, news: &T) {
        for listener in self.0.read_recursive().iter() {
            listener(news);
        }
    }
}
