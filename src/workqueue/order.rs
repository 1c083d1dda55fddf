//! Which of the ready keys comes next. Mirrors the interface `Queue[T]` in `util/workqueue/queue.go`.

use std::collections::VecDeque;

use super::Hint;

/// Holds the keys that are ready for a worker, and decides whose turn it is. The queue never pushes a key twice.
pub trait Order<K>: Send {
    /// `key` is ready.
    fn push(&mut self, key: K, hint: Hint);

    /// Takes out the key whose turn it is.
    fn pop(&mut self) -> Option<K>;

    /// How many keys are ready.
    fn len(&self) -> usize;

    /// `key` was added while it was dirty already. An order may move it forward.
    fn touch(&mut self, _key: &K, _hint: Hint) {}

    /// `key` was added while a worker has it. It will be pushed when that worker is done. client-go has no such call.
    fn hold(&mut self, _key: &K, _hint: Hint) {}
}

/// The plain order.
pub struct FirstInFirstOut<K>(VecDeque<K>);

impl<K> FirstInFirstOut<K> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }
}

impl<K: Send> Order<K> for FirstInFirstOut<K> {
    fn push(&mut self, key: K, _: Hint) {
        self.0.push_back(key);
    }

    fn pop(&mut self) -> Option<K> {
        self.0.pop_front()
    }

    fn len(&self) -> usize {
        self.0.len()
    }
}
