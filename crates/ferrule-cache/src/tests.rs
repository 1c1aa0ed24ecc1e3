use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use tempfile::TempDir;

use crate::facts::inputs::{FactList, Group};
use crate::store::bucket::Bucket;
use crate::*;

struct Fixture {
    folder: TempDir,
    store: Store,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::open(folder.path().join("cache"));
        Self { folder, store }
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        write_atomically(&path, text.as_bytes()).unwrap();
        path
    }

    fn roots(&self, anchor: &str) -> Roots {
        Roots { anchors: vec![self.folder.path().join(anchor)], ..Roots::default() }
    }

    /// Publishes a result that searched `project` for each of `names`.
    fn publish(&self, names: &[String]) -> Artifact {
        let roots = self.roots("project");
        let mut recorder = Recorder::new(self.store.files(), &roots, Moment::mark());
        for name in names {
            if let Some(found) = recorder.find(&Location::anchor(0), Path::new(name)) {
                recorder.content(found.location).unwrap();
            }
        }
        let inputs = vec![self.store.save_inputs(recorder.finish().unwrap()).unwrap()];
        let artifact = self.store.add_text("result", b"built").unwrap();
        let manifest = Manifest::new(inputs, artifact.clone());
        self.store.publish(Index::Objects, key(), &manifest).unwrap();
        artifact
    }

    fn hits(&self, anchor: &str) -> bool {
        Checker::new(&self.store).look_up(Index::Objects, key(), &[&self.roots(anchor)]).is_ok()
    }
}

fn key() -> Key {
    Key::builder("test").finish()
}

#[test]
fn fields_cannot_run_together() {
    let of = |words: &[&str]| Key::builder("test").texts("word", words).finish();
    assert_ne!(of(&["ab", "c"]), of(&["a", "bc"]));
    assert_ne!(of(&[""]), of(&[]));
}

#[test]
fn a_hit_follows_content_and_absence_under_any_root() {
    let fixture = Fixture::new();
    fixture.write("project/a.h", "1");
    fixture.publish(&["a.h".into(), "sub/b.h".into()]);
    fixture.write("copy/a.h", "1");
    assert!(fixture.hits("project") && fixture.hits("copy"));
    fixture.write("project/a.h", "2");
    assert!(!fixture.hits("project") && fixture.hits("copy"));
    fixture.write("copy/sub/b.h", "");
    assert!(!fixture.hits("copy"));
}

#[test]
fn damage_to_any_stored_file_is_a_miss_that_publishing_heals() {
    let fixture = Fixture::new();
    fixture.write("project/a.h", "1");
    let names: Vec<_> = (0..100).map(|number| format!("{number}.h")).collect();
    fixture.publish(&names);
    let mut pending =
        ["files-v1", "facts-v1", "objects-v1"].map(|it| fixture.store.root().join(it)).to_vec();
    let mut damaged = 0;
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(file_io::entries(&path));
            continue;
        }
        let mut bytes = fs_err::read(&path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs_err::write(&path, bytes).unwrap();
        assert!(!fixture.hits("project"), "{path:?}");
        fixture.publish(&names);
        assert!(fixture.hits("project"), "{path:?}");
        damaged += 1;
    }
    assert_eq!(damaged, 3);
}

#[test]
fn a_change_during_the_work_is_uncacheable() {
    let changes: [fn(&Fixture, &Path); 3] = [
        |fixture, _| drop(fixture.write("one/a.h", "1")),
        |_, top| {
            fs_err::remove_file(top.join("project")).unwrap();
            symlink("two", top.join("project")).unwrap();
        },
        |_, top| {
            fs_err::rename(top.join("one"), top.join("old")).unwrap();
            fs_err::rename(top.join("two"), top.join("one")).unwrap();
        },
    ];
    for change in changes {
        let fixture = Fixture::new();
        fixture.write("one/a.h", "1");
        fixture.write("two/a.h", "2");
        symlink("one", fixture.folder.path().join("project")).unwrap();
        let (roots, started) = (fixture.roots("project"), Moment::mark());
        let record = || {
            Recorder::new(fixture.store.files(), &roots, started)
                .content(Location::anchor(0).join("a.h"))
        };
        fixture.write("one/unrelated.txt", "");
        assert_eq!(record(), Ok(()));
        change(&fixture, fixture.folder.path());
        assert!(record().unwrap_err().to_string().contains("changed during the build"));
    }
}

#[test]
fn a_lock_excludes_other_threads_until_it_is_dropped() {
    let fixture = Fixture::new();
    let is_free = || matches!(fixture.store.try_lock(key()), Attempt::Acquired(_));
    let held = fixture.store.try_lock(key());
    assert!(!std::thread::scope(|scope| scope.spawn(is_free).join().unwrap()));
    drop(held);
    assert!(is_free());
}

#[test]
fn trimming_keeps_the_most_recently_used() {
    let fixture = Fixture::new();
    let artifacts = ["old", "mid", "new"].map(|text| {
        Moment::mark();
        let workspace = fixture.store.workspace().unwrap();
        workspace.add_file(Shelf::Precompiled, &fixture.write("header.gch", text)).unwrap()
    });
    let kept = || artifacts.each_ref().map(|artifact| fixture.store.path(artifact).exists());
    let each = fixture.store.items(store::bucket::Bucket::Artifacts(Shelf::Precompiled))[0].size;
    fixture.store.trim(Shelf::Precompiled, 2 * each);
    assert_eq!(kept(), [false, true, true]);
    fixture.store.trim(Shelf::Precompiled, 0);
    assert_eq!(kept(), [false, false, true]);
}

#[test]
fn only_a_folder_of_its_own_is_tagged_as_a_cache() {
    let fixture = Fixture::new();
    fixture.store.create().unwrap();
    assert!(fixture.store.root().join("CACHEDIR.TAG").exists());
    Store::open(fixture.folder.path().into()).create().unwrap();
    assert!(!fixture.folder.path().join("CACHEDIR.TAG").exists());
}

/// Stored caches must open in every later release. If this fails, add a format version instead.
#[test]
fn version_1_manifests_keep_their_bytes() {
    let digest = Digest::of(b"");
    let states = [
        State::Absent,
        State::Folder,
        State::Present,
        State::Content(digest),
        State::Program(digest),
        State::Listing(digest),
        State::At("/p".into()),
    ];
    let groups = vec![
        (Root::Absolute, Group::Inline(states.map(|state| ("a".into(), state)).to_vec())),
        (Root::Workdir, Group::Inline(Vec::new())),
        (Root::Programs, Group::Inline(Vec::new())),
        (Root::Anchor(7), Group::Shared(digest)),
    ];
    let artifact = Artifact { shelf: Shelf::Precompiled, digest, name: "x".into() };
    let manifest = Manifest::new(vec![Inputs(groups)], artifact);
    let hash = digest.as_bytes().as_slice();
    let body = [
        b"\x01\x04\0\0\x07\0\x01a\0\0\x01a\x01\0\x01a\x02\0\x01a\x03".as_slice(),
        hash,
        b"\0\x01a\x04",
        hash,
        b"\0\x01a\x05",
        hash,
        b"\0\x01a\x06\0\x02/p\x01\0\0\x02\0\0\x03\x07\x01",
        hash,
        b"\x01",
        hash,
        b"\0\x01x\0",
    ]
    .concat();
    let stored = [Digest::of(&body).as_bytes().as_slice(), &body].concat();
    assert_eq!(record::decode(&stored), Some((Digest::of(&body), manifest)));
}

fn any_manifest() -> impl Strategy<Value = Manifest> {
    let digest = || any::<u8>().prop_map(|byte| Digest::of(&[byte]));
    let name = || any::<Vec<u8>>().prop_map(std::os::unix::ffi::OsStringExt::from_vec);
    let state = prop_oneof![
        Just(State::Absent),
        Just(State::Present),
        digest().prop_map(State::Content),
        name().prop_map(State::At),
    ];
    let group = prop_oneof![
        prop::collection::vec((name(), state), 0..5).prop_map(Group::Inline),
        digest().prop_map(Group::Shared),
    ];
    let root = prop_oneof![Just(Root::Absolute), any::<u32>().prop_map(Root::Anchor)];
    let inputs = prop::collection::vec((root, group), 0..4).prop_map(Inputs);
    (prop::collection::vec(inputs, 0..3), digest(), name()).prop_map(|(inputs, digest, name)| {
        Manifest::new(inputs, Artifact { shelf: Shelf::Main, digest, name })
    })
}

proptest! {
    #[test]
    fn a_record_comes_back_whole_or_not_at_all(
        manifest in any_manifest(),
        place: prop::sample::Index,
        flip in 1..=255u8,
    ) {
        let (digest, mut bytes) = record::encode(&manifest).unwrap();
        prop_assert_eq!(record::decode(&bytes), Some((digest, manifest)));
        let place = place.index(bytes.len());
        prop_assert_eq!(record::decode::<Manifest>(&bytes[..place]), None);
        bytes[place] ^= flip;
        prop_assert_eq!(record::decode::<Manifest>(&bytes), None);
    }

    #[test]
    fn a_key_gives_its_fields_back(fields: Vec<(bool, Vec<u8>)>) {
        let tag = |is_wanted: bool| if is_wanted { "wanted" } else { "other" };
        let key = fields.iter().fold(Key::builder("test"), |key, it| key.bytes(tag(it.0), &it.1));
        let wanted: Vec<_> = fields.iter().filter(|it| it.0).map(|it| &it.1[..]).collect();
        prop_assert_eq!(key.values("wanted"), wanted);
    }
}

#[test]
fn what_comes_from_elsewhere_cannot_leave_the_store_or_pass_its_size() -> std::io::Result<()> {
    let folder = tempfile::tempdir()?;
    let store = Store::open(folder.path().join("a/b/c/store"));
    let workspace = store.workspace()?;
    let outside = folder.path().join("outside");
    let receive = |name: &str, limit| {
        let blob = Blob::File(Artifact::of_text(name, b"text"));
        workspace.receive(&blob, &b"text"[..], limit).is_ok()
    };
    for name in ["../../../../outside", &outside.to_string_lossy(), "a/b", "a/", "..", ".", ""] {
        assert!(!receive(name, 4), "{name}");
    }
    assert!(!receive("inside", 3) && receive("inside", 4) && !outside.exists());
    Ok(())
}

/// The cache that commit aa6e383 wrote. `tests/caching/test_released.py` loads an extension from it.
fn released_store() -> Store {
    Store::read_only(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released/aa6e383/cache"),
    )
}

#[test]
fn every_released_manifest_and_list_keeps_its_bytes() {
    let store = released_store();
    for index in Index::ALL {
        let items = store.items(Bucket::Manifests(index));
        assert!(!items.is_empty(), "{index:?}");
        for item in items {
            let (_, manifest) = record::read::<Manifest>(&item.path).unwrap();
            assert_eq!(record::encode(&manifest).unwrap().1, fs_err::read(&item.path).unwrap());
            let is_portable = matches!(index, Index::Extensions | Index::Imported);
            assert_eq!(manifest.portable().is_some(), is_portable);
            assert_eq!(manifest.artifact.shelf == Shelf::Precompiled, index == Index::Precompiled);
        }
    }
    let lists = store.items(Bucket::FactSets);
    assert!(!lists.is_empty());
    for item in lists {
        let (_, list) = record::read::<FactList>(&item.path).unwrap();
        assert_eq!(record::encode(&list).unwrap().1, fs_err::read(&item.path).unwrap());
    }
}

#[test]
fn released_stamps_are_read() {
    let header = Path::new("/srv/project/include/value.h");
    let known = released_store().files().known(header).unwrap();
    assert_eq!((known.stamp.kind, known.stamp.size / 10_000), (FileKind::Regular, 7));
}
