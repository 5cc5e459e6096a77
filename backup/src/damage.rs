//! Damage marks. A host that finds an object missing or damaged marks it in the bucket.
//!
//! Backups have no mark of their own. One is damaged if its tables name a marked object, so a backup
//! that ends while an object is being marked cannot escape.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use crate::error::readable;
use crate::layout::{self, Folder, ObjectId};
use crate::record::Mark;
use crate::table::Root;
use crate::{Bucket, IN_FLIGHT, Result};

impl Bucket {
    pub(crate) async fn mark(&self, volume: Uuid, folder: Folder, object: ObjectId) -> Result<()> {
        self.put_record(&folder.mark(volume, object), Mark {}).await
    }

    pub(crate) async fn unmark(
        &self,
        volume: Uuid,
        folder: Folder,
        objects: &[ObjectId],
    ) -> Result<()> {
        match objects.is_empty() {
            true => Ok(()),
            false => {
                (self.remove(objects.iter().map(|it| folder.mark(volume, *it)).collect())).await
            }
        }
    }

    /// The ids of those roots, of any volumes, that lead to a marked object.
    pub(crate) async fn damaged_roots(&self, roots: &[Root]) -> Result<HashSet<ObjectId>> {
        let mut damaged = HashSet::new();
        for name in self.folders(layout::MARKS).await? {
            let of_volume = roots.iter().filter(|it| name.parse() == Ok(it.volume));
            let roots: Vec<_> = of_volume.copied().collect();
            if let Some(root) = roots.first() {
                let marks = self.marks_of(root.volume).await?;
                damaged.extend(marks.damaged_among(&roots).await?);
            }
        }
        Ok(damaged)
    }

    pub(crate) async fn marks_of(&self, volume: Uuid) -> Result<DamageMarks<'_>> {
        let names = self.folders(&layout::marks_of(volume)).await?;
        Ok(DamageMarks {
            bucket: self,
            volume,
            folders: names.iter().filter_map(|it| Folder::named(it)).collect(),
        })
    }

    pub(crate) async fn is_damaged(&self, root: Root) -> Result<bool> {
        let marks = self.marks_of(root.volume).await?;
        Ok(!marks.damaged_among(&[root]).await?.is_empty())
    }
}

/// The folders of a volume that have marks. They are listed one at a time, which bounds the memory.
pub struct DamageMarks<'a> {
    bucket: &'a Bucket,
    volume: Uuid,
    pub folders: BTreeSet<Folder>,
}

impl DamageMarks<'_> {
    pub async fn ids_in(&self, folder: Folder) -> Result<HashSet<ObjectId>> {
        if !self.folders.contains(&folder) {
            return Ok(HashSet::new());
        }
        self.bucket.ids_in(&folder.marks(self.volume)).await
    }

    /// The ids of those roots that lead to a marked object.
    async fn damaged_among(&self, roots: &[Root]) -> Result<HashSet<ObjectId>> {
        let marked = self.ids_in(Folder::Root).await?;
        let objects = roots.iter().map(|it| it.object);
        let mut damaged: HashSet<_> = objects.filter(|it| marked.contains(it)).collect();
        if self.folders.iter().all(|it| *it == Folder::Root) {
            return Ok(damaged);
        }
        // Backups often share a table, which is read only once.
        let mut users = HashMap::<u64, HashMap<ObjectId, Vec<Root>>>::new();
        let reads: Vec<_> = roots.iter().map(|it| self.marked_pages(*it)).collect();
        let mut reads = stream::iter(reads).buffer_unordered(IN_FLIGHT);
        while let Some((root, pages)) = reads.try_next().await? {
            for (page, table) in pages {
                let tables = users.entry(page).or_default();
                tables.entry(table).or_default().push(root);
            }
        }
        for (page, mut tables) in users {
            tables.retain(|_, roots| roots.iter().any(|it| !damaged.contains(&it.object)));
            if tables.is_empty() {
                continue;
            }
            let marked = self.ids_in(Folder::Page(page)).await?;
            let check = |(table, roots)| self.if_marked(page, table, roots, &marked);
            let checks: Vec<_> = tables.into_iter().map(check).collect();
            let mut checks = stream::iter(checks).buffer_unordered(IN_FLIGHT);
            while let Some(roots) = checks.try_next().await? {
                damaged.extend(roots.iter().map(|it| it.object));
            }
        }
        Ok(damaged)
    }

    /// A table that cannot be read and has no mark may just have been deleted with its backup.
    async fn marked_pages(&self, root: Root) -> Result<(Root, Vec<(u64, ObjectId)>)> {
        let mut pages = readable(self.bucket.pages(root).await)?.unwrap_or_default();
        pages.retain(|page, _| self.folders.contains(&Folder::Page(*page)));
        let pages = pages.into_iter().map(|(page, it)| (page, it.object));
        Ok((root, pages.collect()))
    }

    /// Gives back the roots that share a table, if that is marked or names a marked chunk.
    async fn if_marked(
        &self,
        page: u64,
        table: ObjectId,
        roots: Vec<Root>,
        marked: &HashSet<ObjectId>,
    ) -> Result<Vec<Root>> {
        let is_marked = match roots.first() {
            Some(root) if !marked.contains(&table) => {
                let chunks = readable(self.bucket.chunks(*root, page, table).await)?;
                (chunks.unwrap_or_default().values()).any(|it| marked.contains(&it.object))
            }
            _ => true,
        };
        Ok(if is_marked { roots } else { Vec::new() })
    }
}
