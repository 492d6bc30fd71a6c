//! The objects of one cache. Of a kind that there may be tens of thousands of, only those that were
//! used lately are kept whole. The others are kept as compressed JSON, in about a tenth of the room.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use serde::Serialize;
use zstd::bulk::{Compressor, Decompressor};

use crate::support::kubernetes::{Key, Watched, uid};

const MAX_WHOLE: usize = 256;
/// One that is unpacked this often within the period stays whole until it changes. Some steps read
/// thousands of neighbours.
const OFTEN: u32 = 32;
const PERIOD: Duration = Duration::from_secs(60);
const LEVEL: i32 = 1;
const MAX_DICTIONARY_BYTES: usize = 8 << 10;

/// It is whole, packed or both.
struct Item<K> {
    uid: Box<str>,
    whole: Option<Arc<K>>,
    packed: Option<Packed>,
    is_in_line: bool,
}

struct Packed {
    bytes: Box<[u8]>,
    json_bytes: usize,
    /// How often it has been unpacked, and since when.
    uses: (u32, Instant),
}

impl Packed {
    /// Returns whether it is needed [`OFTEN`].
    fn note_use(&mut self) -> bool {
        if self.uses.1.elapsed() > PERIOD {
            self.uses = (0, Instant::now());
        }
        self.uses.0 += 1;
        self.uses.0 >= OFTEN
    }
}

/// Objects of a kind are much alike, so the first to be packed is the dictionary for all.
struct Codec {
    compressor: Compressor<'static>,
    decompressor: Decompressor<'static>,
}

impl Codec {
    fn new(sample: &[u8]) -> Option<Self> {
        let sample = &sample[..sample.len().min(MAX_DICTIONARY_BYTES)];
        Some(Self {
            compressor: Compressor::with_dictionary(LEVEL, sample).ok()?,
            decompressor: Decompressor::with_dictionary(sample).ok()?,
        })
    }

    fn pack(&mut self, json: &[u8]) -> Option<Packed> {
        Some(Packed {
            // A copy, as the allocator may not shrink what it has given.
            bytes: self.compressor.compress(json).ok()?.as_slice().into(),
            json_bytes: json.len(),
            uses: (0, Instant::now()),
        })
    }

    fn unpack<K: Watched>(&mut self, packed: &Packed) -> Option<K> {
        let json = self
            .decompressor
            .decompress(&packed.bytes, packed.json_bytes);
        serde_json::from_slice(&json.ok()?).ok()
    }
}

/// `None` unless it reads back as the same object.
fn faithful_json<K: Watched + Serialize + PartialEq>(object: &K) -> Option<Vec<u8>> {
    let json = serde_json::to_vec(object).ok()?;
    (serde_json::from_slice::<K>(&json).ok()? == *object).then_some(json)
}

type ToJson<K> = fn(&K) -> Option<Vec<u8>>;

pub struct Shelf<K> {
    items: BTreeMap<Arc<Key>, Item<K>>,
    /// Set if objects are to be packed.
    to_json: Option<ToJson<K>>,
    codec: Option<Codec>,
    /// Those that are whole, in the order in which they will be packed.
    line: VecDeque<Arc<Key>>,
    max_line: usize,
}

impl<K> Default for Shelf<K> {
    fn default() -> Self {
        Self {
            items: BTreeMap::new(),
            to_json: None,
            codec: None,
            line: VecDeque::new(),
            max_line: MAX_WHOLE,
        }
    }
}

impl<K: Watched> Shelf<K> {
    pub fn pack_from_now_on(&mut self)
    where
        K: Serialize + PartialEq,
    {
        self.to_json = Some(faithful_json);
    }

    /// Returns the key, for an index to share.
    pub fn insert(&mut self, key: &Key, object: Arc<K>) -> Arc<Key> {
        let (key, is_in_line) = match self.items.get_key_value(key) {
            Some((key, old)) => (key.clone(), old.is_in_line),
            None => (Arc::new(key.clone()), false),
        };
        let item = Item {
            uid: uid(object.meta()).into(),
            whole: Some(object),
            packed: None,
            is_in_line,
        };
        self.items.insert(key.clone(), item);
        if !is_in_line {
            self.join_line(key.clone());
        }
        key
    }

    pub fn remove(&mut self, key: &Key) {
        self.items.remove(key);
    }

    /// It stays whole for a while.
    pub fn get(&mut self, key: &Key) -> Option<Arc<K>> {
        let (shared_key, item) = self.items.get_key_value(key)?;
        if item.whole.is_some() {
            return item.whole.clone();
        }
        let shared_key = shared_key.clone();
        let object = self.peek(key)?;
        let item = self.items.get_mut(key)?;
        item.whole = Some(object.clone());
        if !item.packed.as_mut()?.note_use() {
            self.join_line(shared_key);
        }
        Some(object)
    }

    /// For a walk over all, which must not push out those that are in use.
    pub fn peek(&mut self, key: &Key) -> Option<Arc<K>> {
        let item = self.items.get(key)?;
        match &item.whole {
            Some(whole) => Some(whole.clone()),
            None => self
                .codec
                .as_mut()?
                .unpack(item.packed.as_ref()?)
                .map(Arc::new),
        }
    }

    pub fn uid_of(&self, key: &Key) -> Option<&str> {
        Some(&self.items.get(key)?.uid)
    }

    /// Keys and UIDs, by namespace and name.
    pub fn identities(&self) -> impl Iterator<Item = (&Arc<Key>, &str)> {
        self.items.iter().map(|(key, item)| (key, &*item.uid))
    }

    fn join_line(&mut self, key: Arc<Key>) {
        let Some(to_json) = self.to_json else {
            return;
        };
        if let Some(item) = self.items.get_mut(&key) {
            item.is_in_line = true;
        }
        self.line.push_back(key);
        if self.line.len() > self.max_line
            && let Some(first) = self.line.pop_front()
        {
            self.pack(&first, to_json);
        }
    }

    /// One that cannot be packed stays whole.
    fn pack(&mut self, key: &Key, to_json: ToJson<K>) -> Option<()> {
        let item = self.items.get_mut(key)?;
        item.is_in_line = false;
        if item.packed.is_none() {
            let json = to_json(item.whole.as_ref()?)?;
            if self.codec.is_none() {
                self.codec = Codec::new(&json);
            }
            item.packed = Some(self.codec.as_mut()?.pack(&json)?);
        }
        item.whole = None;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::json;

    use super::*;
    use crate::{api::Package, support::testing::object};

    fn package(name: usize, text: &str) -> (Key, Arc<Package>) {
        let package: Package = object(&format!("p{name}"), json!({"buildcmd": text}));
        (Key::of(&package.metadata), Arc::new(package))
    }

    fn packing() -> Shelf<Package> {
        let mut shelf = Shelf {
            max_line: 3,
            ..Shelf::default()
        };
        shelf.pack_from_now_on();
        shelf
    }

    proptest::proptest! {
        #[test]
        fn it_gives_what_a_map_would_and_keeps_few_whole(
            events in proptest::collection::vec((0..4, 0..9_usize, ".{0,20}"), 0..60),
        ) {
            let mut shelf = packing();
            let mut map = BTreeMap::new();
            for (event, name, text) in events {
                let (key, package) = package(name, &text);
                match event {
                    0 | 1 => {
                        shelf.insert(&key, package.clone());
                        map.insert(key.clone(), package);
                    }
                    2 => {
                        shelf.remove(&key);
                        map.remove(&key);
                    }
                    _ => assert_eq!(shelf.get(&key).as_ref(), map.get(&key)),
                }
                assert_eq!(shelf.peek(&key).as_ref(), map.get(&key));
                let whole = shelf.items.values().filter(|it| it.whole.is_some());
                assert!(whole.count() <= shelf.max_line);
            }
        }
    }

    #[test]
    fn objects_that_are_read_over_and_over_stay_whole() {
        let mut shelf = packing();
        let all = Vec::from_iter((0..9).map(|name| package(name, "")));
        for (key, package) in &all {
            shelf.insert(key, package.clone());
        }
        for (key, _) in all.iter().cycle().take(9 * 9 * OFTEN as usize) {
            shelf.get(key);
        }
        assert!(shelf.items.values().all(|it| it.whole.is_some()));
    }

    #[test]
    fn an_object_that_would_not_read_back_the_same_stays_whole() {
        let mut shelf = packing();
        let (key, mut exact) = package(0, "");
        let time = "2030-01-01T00:00:00.5Z".parse().unwrap();
        Arc::make_mut(&mut exact).metadata.creation_timestamp = Some(Time(time));
        shelf.insert(&key, exact.clone());
        for name in 1..9 {
            let (key, other) = package(name, "");
            shelf.insert(&key, other);
        }
        assert_eq!(shelf.get(&key), Some(exact));
    }
}
