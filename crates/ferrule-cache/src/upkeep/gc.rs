//! Removing what is no longer needed. Files are only unlinked, so loaded libraries keep working.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use crate::store::bucket::Bucket;
use crate::store::workspace;
use crate::{Index, Item, Lock, Shelf, Store, read_at_most};

/// A workspace this old is removed even if its process may be alive. No real build takes as long.
const ABANDONED_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);
/// A sweep leaves scratch files and locks alone until they are this old. That protects a running
/// build even where processes cannot see each other's locks.
const SWEPT_AFTER: Duration = Duration::from_secs(600);
const LOGS_KEPT: usize = 200;
const DAMAGED_KEPT: usize = 20;
/// The store is measured again after this many builds, because the ledger can drift, as on NFS.
const LEDGER_ENTRIES: u64 = 1000;

/// What a round of removals did.
#[derive(Debug, Default)]
pub struct Removal {
    pub entries: usize,
    pub freed: u64,
    pub remaining: u64,
    /// The first entry that could not be removed.
    pub failure: Option<io::Error>,
}

impl Store {
    /// Removes what killed builds left behind, old logs, and old damaged files.
    pub fn sweep(&self) {
        let mut removal = Removal::default();
        self.remove_leftovers(SWEPT_AFTER, &mut removal);
        for (bucket, kept) in [(Bucket::Logs, LOGS_KEPT), (Bucket::Damaged, DAMAGED_KEPT)] {
            let items = newest_first(self.items(bucket));
            items.iter().skip(kept).for_each(|item| self.remove(item, &mut removal));
        }
    }

    /// Removes the least recently used artifacts beyond `quota` bytes, but never the newest.
    pub fn trim(&self, shelf: Shelf, quota: u64) {
        let mut total = 0;
        for (rank, item) in newest_first(self.items(Bucket::Artifacts(shelf))).iter().enumerate() {
            total += item.size;
            if rank > 0 && total > quota {
                self.remove(item, &mut Removal::default());
            }
        }
    }

    /// Trims the store if it has outgrown `limit`. Call this after a build, with its start time as
    /// `since`: entries used since then are kept.
    ///
    /// Measuring a store is slow, so a ledger holds its last size and what each build has added.
    pub fn keep_within(&self, limit: u64, since: SystemTime) {
        let added = self.added.swap(0, Ordering::Relaxed);
        if added == 0 {
            return;
        }
        let ledger = read_at_most(&self.ledger(), LEDGER_ENTRIES * 8).unwrap_or_default();
        let (entries, rest) = ledger.as_chunks::<8>();
        let size =
            entries.iter().map(|it| u64::from_le_bytes(*it)).fold(added, u64::saturating_add);
        let append = || {
            let mut file = fs_err::File::options().append(true).open(self.ledger())?;
            file.write_all(&added.to_le_bytes())
        };
        if !entries.is_empty() && rest.is_empty() && size <= limit && append().is_ok() {
            return;
        }
        let items = self.inventory();
        let is_over = items.iter().map(|item| item.size).sum::<u64>() > limit;
        // Shrink to well below the limit, so that the next builds need not measure again.
        self.shrink(items, if is_over { limit / 5 * 4 } else { limit }, None, Some(since));
    }

    /// Removes what was last used over `age` ago, and then the least recently used beyond `size`.
    pub fn prune(&self, size: u64, age: Option<Duration>) -> Removal {
        let mut leftovers = Removal::default();
        self.remove_leftovers(Duration::ZERO, &mut leftovers);
        let removal = self.shrink(self.inventory(), size, age, None);
        Removal {
            entries: leftovers.entries + removal.entries,
            freed: leftovers.freed + removal.freed,
            failure: leftovers.failure.or(removal.failure),
            ..removal
        }
    }

    /// Removes all that Ferrule made, except what running builds need.
    pub fn clean(&self) -> Removal {
        let removal = self.prune(0, Some(Duration::ZERO));
        let _ = fs_err::remove_file(self.ledger());
        self.remove_counts();
        for bucket in Bucket::all() {
            for lengths in [&[2, 62][..], &[2], &[]] {
                for folder in self.hexadecimal(bucket, lengths) {
                    let _ = fs_err::remove_dir(folder);
                }
            }
        }
        self.remove_lone_tag();
        removal
    }

    fn shrink(
        &self,
        items: Vec<Item>,
        size: u64,
        age: Option<Duration>,
        keep_since: Option<SystemTime>,
    ) -> Removal {
        let items = items.into_iter().filter(|item| item.bucket != Bucket::Usage).collect();
        let items = newest_first(items);
        let total: u64 = items.iter().map(|item| item.size).sum();
        let mut removal = Removal::default();
        for item in items.iter().rev().filter(|item| !item.bucket.is_in_use_by_builds()) {
            let is_old = age.is_some_and(|age| item.age() >= age);
            let is_kept = keep_since.is_some_and(|since| item.used >= since);
            if (is_old || total - removal.freed > size) && !is_kept {
                self.remove(item, &mut removal);
            }
        }
        if removal.entries > 0 {
            for (manifest, artifact) in Index::ALL.into_iter().flat_map(|it| self.products(it)) {
                if !self.path(&artifact).exists() {
                    self.remove(&manifest, &mut removal);
                }
            }
        }
        removal.remaining = total.saturating_sub(removal.freed);
        if !items.is_empty() {
            let _ = self.write(&self.ledger(), &removal.remaining.to_le_bytes());
        }
        removal
    }

    fn remove_leftovers(&self, at_least: Duration, removal: &mut Removal) {
        for item in self.items(Bucket::Scratch).iter().filter(|item| item.age() >= at_least) {
            // A folder is a workspace. A file is a draft, which is needed only during one write.
            let longest = if item.path.is_dir() { ABANDONED_AFTER } else { SWEPT_AFTER };
            if item.age() > longest || workspace::is_orphaned(&item.path) {
                self.remove(item, removal);
            }
        }
        for item in self.items(Bucket::Locks).into_iter().filter(|item| item.age() >= at_least) {
            // Taking and releasing a free lock removes its file.
            Lock::is_free(item.path);
        }
    }

    fn remove(&self, item: &Item, removal: &mut Removal) {
        if matches!(item.bucket, Bucket::Artifacts(_)) && self.is_pinned(&item.digest_text()) {
            return;
        }
        let is_folder = item.path.symlink_metadata().is_ok_and(|found| found.is_dir());
        let removed = match is_folder {
            true => fs_err::remove_dir_all(&item.path),
            false => fs_err::remove_file(&item.path),
        };
        match removed {
            Ok(()) => {
                (removal.entries, removal.freed) = (removal.entries + 1, removal.freed + item.size)
            }
            // Someone else has removed it, or is filling it again.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::DirectoryNotEmpty
                ) => {}
            // Windows cannot remove a library while it is loaded.
            Err(error) if cfg!(windows) && error.kind() == io::ErrorKind::PermissionDenied => {}
            Err(error) => drop(removal.failure.get_or_insert(error)),
        }
        if let (Bucket::Manifests(_), Some(folder)) = (item.bucket, item.path.parent()) {
            let _ = fs_err::remove_dir(folder);
        }
    }

    fn ledger(&self) -> PathBuf {
        self.bucket(Bucket::Usage).join("ledger")
    }
}

impl Item {
    fn age(&self) -> Duration {
        self.used.elapsed().unwrap_or_default()
    }
}

fn newest_first(mut items: Vec<Item>) -> Vec<Item> {
    items.sort_by_key(|item| Reverse(item.used));
    items
}
