use std::{
    collections::BTreeMap,
    fs::{self, File, FileTimes, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    test_runner::RngSeed,
};
use tempfile::TempDir;

use super::{
    frame::{self, MAX_FRAME_BYTES},
    index::{Index, Link, ROOT},
    *,
};
use crate::support::archive::{self, LIMITS, Limits};

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

fn folder_of<'a>(files: impl IntoIterator<Item = (&'a str, usize)>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, length) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, noise(length)).unwrap();
    }
    folder
}

fn packed(folder: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    pack(folder, &mut bytes).unwrap();
    bytes
}

/// Every path below `root`, with what it is.
fn snapshot(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let what = if let Ok(target) = path.read_link() {
                format!("link to {}", target.display())
            } else if path.is_dir() {
                folders.push(path.clone());
                "folder".to_owned()
            } else {
                crate::support::sha256(&fs::read(&path).unwrap())
            };
            found.insert(path.strip_prefix(root).unwrap().to_owned(), what);
        }
    }
    found
}

struct Out {
    folder: TempDir,
    root: PathBuf,
}

impl Out {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("out");
        Self { folder, root }
    }

    fn unpack(&self, archive: &[u8], deferral: Option<&Deferral>) -> Unpacked {
        unpack(archive, &self.root, LIMITS, deferral).unwrap()
    }

    fn finish(&self, unpacked: Unpacked) {
        let staged = self.folder.path().join("staged");
        unpacked.deferred.finish(&self.root, &staged).unwrap();
    }

    /// Nothing is beside the folder, and no link in it leads out.
    fn assert_contained(&self) {
        let root = self.folder.path().canonicalize().unwrap().join("out");
        for path in snapshot(self.folder.path()).keys() {
            assert!(path.starts_with("out"), "{path:?}");
            if let Ok(real) = self.folder.path().join(path).canonicalize() {
                assert!(real.starts_with(&root), "{path:?}");
            }
        }
    }
}

fn refusal(archive: &[u8], limits: Limits) -> String {
    let error = unpack(archive, &Out::new().root, limits, None).err();
    format!("{:#}", error.unwrap())
}

fn header_of(index: &Index) -> Vec<u8> {
    let mut bytes = Vec::new();
    header::write(&mut bytes, index).unwrap();
    bytes
}

/// As a read would, whatever the mount's options.
fn pretend_read(path: &Path) {
    let later = SystemTime::now() + Duration::from_secs(5);
    let times = FileTimes::new().set_accessed(later);
    File::open(path).unwrap().set_times(times).unwrap();
}

fn deferral(read_folders: Vec<u8>, room: usize) -> Deferral {
    Deferral {
        read_folders: read_folders.into(),
        is_needed: |path| path == "needed",
        suffixes: vec![".py".into()],
        room,
    }
}

#[test]
fn files_folders_links_and_modes_come_back() {
    let source = folder_of([
        ("a/large.so", 2 * MAX_FRAME_BYTES + 7),
        ("a/empty.py", 0),
        ("a/b/run", 10),
        ("exact", MAX_FRAME_BYTES),
    ]);
    let path = |name| source.path().join(name);
    fs::create_dir(path("bare")).unwrap();
    fs::set_permissions(path("a/b/run"), Permissions::from_mode(0o700)).unwrap();
    fs::set_permissions(path("exact"), Permissions::from_mode(0o600)).unwrap();
    symlink("../a/b", path("bare/to-folder")).unwrap();
    symlink("..", path("a/to-root")).unwrap();
    symlink(".", path("a/to-here")).unwrap();

    let out = Out::new();
    out.unpack(&packed(source.path()), None);
    assert_eq!(snapshot(&out.root), snapshot(source.path()));
    let mode = |name| out.root.join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["", "a/b", "a/b/run", "exact"].map(mode),
        [0o755, 0o755, 0o755, 0o644]
    );
}

#[test]
fn a_link_becomes_relative_or_is_followed_if_it_leads_out() {
    let outside = folder_of([("package/index.js", 5)]);
    let source = folder_of([("lib/tool.js", 3), ("bin/other", 1)]);
    let path = |name| source.path().join(name);
    symlink(path("lib/tool.js"), path("bin/tool")).unwrap();
    symlink(outside.path().join("package"), path("linked")).unwrap();

    let out = Out::new();
    out.unpack(&packed(source.path()), None);
    let target = out.root.join("bin/tool").read_link().unwrap();
    assert_eq!(target, Path::new("../lib/tool.js"));
    assert!(!out.root.join("linked").is_symlink());
    let copy = fs::read(out.root.join("linked/index.js")).unwrap();
    assert_eq!(copy, noise(5));

    symlink("nowhere", path("broken")).unwrap();
    let error = pack(source.path(), Vec::new()).unwrap_err();
    assert!(error.to_string().ends_with("/broken"), "{error}");
}

#[test]
fn the_same_files_give_the_same_bytes() {
    let files = [("b/x.py", 300), ("a/y.py", 200), ("a/z.so", 9), ("c", 0)];
    let first = folder_of(files);
    let second = folder_of(files.into_iter().rev());
    let old = File::open(second.path().join("c")).unwrap();
    old.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(packed(first.path()), packed(second.path()));
}

/// Stored archives outlive the program that wrote them, so this one is spelled out.
#[test]
fn version_1_is_read_as_it_is_documented() {
    let index = b"\x01\0\0\0\0\0\0\0\x01\0d\
        \x01\0\0\0\x01\0\0\0\x01\0f\x01\x02\0\0\0\
        \x01\0\0\0\0\0\0\0\x01\0l\x03\0d/f\
        \x01\0\0\0\0\0\0\0\x02\0\0\0";
    let mut archive = b"\x89FSLAYR\x01".to_vec();
    archive.extend((index.len() as u32).to_le_bytes());
    for content in [&index[..], b"hi"] {
        let stored = zstd::bulk::compress(content, 1).unwrap();
        archive.extend((stored.len() as u32).to_le_bytes());
        archive.extend(stored);
    }
    let out = Out::new();
    out.unpack(&archive, None);
    assert_eq!(fs::read(out.root.join("l")).unwrap(), b"hi");

    archive[MAGIC.len()] = 2;
    assert!(refusal(&archive, LIMITS).contains("has version 2"));
}

#[test]
fn limits_hold_even_when_a_frame_lies() {
    let archive = packed(folder_of([("a/b", 600), ("c", 600)]).path());
    let limits = |bytes, entries| Limits { bytes, entries };
    assert!(refusal(&archive, limits(1000, 3)).contains("more than 1000 bytes"));
    assert!(refusal(&archive, limits(1200, 2)).contains("more than 2 files"));

    let mut index = Index::empty();
    index.add_file(ROOT, "a", false, 10, LIMITS).unwrap();
    index.frames.push(0..10);
    let mut bomb = header_of(&index);
    let mut compressor = frame::compressor().unwrap();
    frame::write(&mut bomb, &mut compressor, &vec![0; 8 << 20]).unwrap();
    assert!(refusal(&bomb, LIMITS).contains("damaged frame"));

    let mut folder = ROOT;
    for _ in 0..archive::MAX_DEPTH {
        folder = index.add_folder(folder, "d", LIMITS).unwrap();
    }
    assert!(index.add_folder(folder, "d", LIMITS).is_err());
}

#[test]
fn no_link_leads_out_or_takes_the_place_of_a_folder() {
    for (name, target, expected) in [
        ("l", "/x", "may lead out"),
        ("l", "..", "may lead out"),
        ("l", "d/up/..", "may lead out"),
        ("l", "", "may lead out"),
        ("..", "d", "leaves its folder"),
        ("d/l", "d", "leaves its folder"),
        ("d", ".", "twice"),
    ] {
        let mut index = Index::empty();
        let folder = index.add_folder(ROOT, "d", LIMITS).unwrap();
        index.add_link(folder, "up", "..", LIMITS).unwrap();
        index.links.push(Link {
            folder: ROOT,
            name: name.into(),
            target: target.into(),
        });
        let refusal = refusal(&header_of(&index), LIMITS);
        assert!(refusal.contains(expected), "{name} {target}: {refusal}");
    }
}

#[test]
fn only_unread_folders_wait_and_only_with_their_small_source_files() {
    let source = folder_of([
        ("pkg/other.py", 10),
        ("pkg/core/read.py", 10),
        ("pkg/core/unread.py", 10),
        ("pkg/listed/a.py", 10),
        ("pkg/tests/a.py", 200_000),
        ("pkg/tests/data.csv", 10),
        ("pkg/tests/large.py", MAX_FRAME_BYTES + 1),
        ("needed/a.py", 10),
    ]);
    let archive = packed(source.path());
    let first = Out::new();
    let mut read = ReadFolders::new(first.root.clone(), first.unpack(&archive, None).index);
    read.refresh();
    assert!(read.bits().is_empty());
    pretend_read(&first.root.join("pkg/core/read.py"));
    pretend_read(&first.root.join("pkg/listed"));
    read.refresh();

    let whole = snapshot(source.path());
    let second = Out::new();
    let unpacked = second.unpack(&archive, Some(&deferral(read.bits(), usize::MAX)));
    let mut expected = whole.clone();
    expected.remove(Path::new("pkg/tests/a.py"));
    assert_eq!(snapshot(&second.root), expected);
    let lacking = unpacked.deferred.folders(&second.root);
    assert_eq!(lacking, [second.root.join("pkg/tests")]);
    second.finish(unpacked);
    assert_eq!(snapshot(&second.root), whole);

    let no_room = deferral(read.bits(), 100_000);
    let unknown = deferral(Vec::new(), usize::MAX);
    let of_another_layer = deferral(vec![1; 9], usize::MAX);
    for deferral in [no_room, unknown, of_another_layer] {
        let out = Out::new();
        let unpacked = out.unpack(&archive, Some(&deferral));
        assert!(unpacked.deferred.folders(&out.root).is_empty());
        assert_eq!(snapshot(&out.root), whole);
    }
}

#[test]
fn very_many_folders_share_bits() {
    let mut index = Index::empty();
    for number in 1..9000 {
        index.add_folder(ROOT, &number.to_string(), LIMITS).unwrap();
    }
    let index = std::sync::Arc::new(index);
    let root = folder_of([("8999/a", 0)]);
    pretend_read(&root.path().join("8999"));
    let mut read = ReadFolders::new(root.path().to_owned(), index.clone());
    read.refresh();
    assert_eq!(read.bits().len(), MAX_BITS_BYTES);
    let decoded = usage::decode(&read.bits(), &index).unwrap();
    assert!(decoded[8999] && !decoded[8998]);
}

fn small_archive() -> (TempDir, Vec<u8>) {
    let source = folder_of([("a/b.py", 40), ("a/c/d", 0), ("e", 30)]);
    symlink("../../e", source.path().join("a/c/l")).unwrap();
    let archive = packed(source.path());
    (source, archive)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 48,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_file_is_missing_only_from_a_folder_that_is_said_to_lack_some(
        files in btree_map(
            r"([abc]/){0,2}[xy]\.(py|so)",
            prop_oneof![Just(0), 1..100_usize, 100_000..150_000_usize],
            0..8,
        ),
        bits in vec(any::<u8>(), 1..3),
        room in 0..400_000_usize,
    ) {
        let source = folder_of(files.iter().map(|(name, size)| (name.as_str(), *size)));
        let out = Out::new();
        let unpacked = out.unpack(&packed(source.path()), Some(&deferral(bits, room)));
        let lacking = unpacked.deferred.folders(&out.root);
        let whole = snapshot(source.path());
        for path in whole.keys().map(|path| out.root.join(path)) {
            let is_announced = lacking.iter().any(|folder| path.parent() == Some(folder));
            let may_wait = is_announced && path.extension().is_some_and(|it| it == "py");
            prop_assert!(path.exists() || may_wait, "{path:?}");
        }
        out.finish(unpacked);
        prop_assert_eq!(snapshot(&out.root), whole);
    }

    #[test]
    fn a_damaged_archive_is_refused_or_gives_the_same_files(
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 0..3),
        change_of_length in prop_oneof![Just(0), -200..3_isize],
    ) {
        let (source, mut archive) = small_archive();
        for (at, byte) in damage {
            *at.get_mut(&mut archive) = byte;
        }
        archive.resize(archive.len().saturating_add_signed(change_of_length), 0);
        let out = Out::new();
        if unpack(&archive[..], &out.root, LIMITS, None).is_ok() {
            prop_assert_eq!(change_of_length, 0);
            prop_assert_eq!(snapshot(&out.root), snapshot(source.path()));
        }
        out.assert_contained();
    }

    /// Here the checksums are right, so only the index's own rules stand in the way.
    #[test]
    fn no_index_leads_out_of_the_folder(
        edits in vec(vec((any::<prop::sample::Index>(), prop::sample::select(
            &b"\0\x01\x02\x03\xff./ae"[..],
        )), 1..4), 8),
    ) {
        let (_source, archive) = small_archive();
        let mut frames = &archive[..];
        let honest = header::encode(&header::read(&mut frames, LIMITS).unwrap()).unwrap();
        for edit in edits {
            let mut encoded = honest.clone();
            for (at, byte) in edit {
                *at.get_mut(&mut encoded) = byte;
            }
            if let Ok(index) = header::decode(&encoded, LIMITS) {
                let archive = [&header_of(&index), frames].concat();
                let out = Out::new();
                let _ = unpack(&archive[..], &out.root, LIMITS, None);
                out.assert_contained();
            }
        }
    }
}
