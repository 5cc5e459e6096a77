//! A bucket in memory as one caller sees it: slow at random, and perhaps cut off.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use davit_backup::{Bucket, StorageClasses, StoreError};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

#[derive(Clone, Debug, Default)]
pub struct Server {
    pub objects: Arc<InMemory>,
    pub archived: Arc<Mutex<BTreeSet<Path>>>,
}

impl Server {
    pub fn line(&self) -> Line {
        Line::new(self, i64::MAX)
    }

    pub async fn keys(&self) -> BTreeSet<Path> {
        let keys = self.objects.list(None).map_ok(|it| it.location);
        keys.try_collect().await.unwrap()
    }

    pub async fn read(&self, key: &Path) -> Vec<u8> {
        let object = self.objects.get(key).await.unwrap();
        object.bytes().await.unwrap().into()
    }

    fn is_archived(&self, key: &Path) -> bool {
        self.archived.lock().unwrap().contains(key)
    }
}

#[derive(Clone, Debug)]
pub struct Line {
    server: Server,
    /// It is cut when these are used up, which may be between a request and its answer.
    steps: Arc<AtomicI64>,
    pub read: Arc<Mutex<BTreeSet<Path>>>,
}

impl Line {
    pub fn new(server: &Server, steps: i64) -> Self {
        Self {
            server: server.clone(),
            steps: Arc::new(steps.into()),
            read: Arc::default(),
        }
    }

    pub fn bucket(&self) -> Bucket {
        Bucket::new(Arc::new(self.clone()), "s3://backups".parse().unwrap())
    }

    pub fn is_cut(&self) -> bool {
        self.steps.load(Relaxed) < 0
    }

    /// Now and then it stalls for as long as another caller's whole work takes.
    async fn step(&self) -> Result<()> {
        let longest = if fastrand::u8(..40) == 0 { 600 } else { 3 };
        for _ in 0..fastrand::u16(..longest) {
            tokio::task::yield_now().await;
        }
        match self.steps.fetch_sub(1, Relaxed) > 0 {
            true => Ok(()),
            false => Err(error(StoreError::Failed("it is cut".to_owned()))),
        }
    }
}

fn error(fault: StoreError) -> Error {
    Error::Generic {
        store: "line",
        source: fault.into(),
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("line")
    }
}

#[async_trait::async_trait]
impl ObjectStore for Line {
    async fn put_opts(&self, path: &Path, body: PutPayload, _: PutOptions) -> Result<PutResult> {
        self.step().await?;
        self.server.archived.lock().unwrap().remove(path);
        let put = self.server.objects.put(path, body).await;
        self.step().await.and(put)
    }

    async fn get_opts(&self, path: &Path, _: GetOptions) -> Result<GetResult> {
        self.step().await?;
        self.read.lock().unwrap().insert(path.clone());
        let object = self.server.objects.get(path).await?;
        match self.server.is_archived(path) {
            true => Err(error(StoreError::Archived)),
            false => Ok(object),
        }
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let line = self.clone();
        let delete = move |path: Path| {
            let line = line.clone();
            async move {
                line.step().await?;
                line.server.objects.delete(&path).await.map(|()| path)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        unreachable!("listings go by pages")
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unreachable!("listings go by pages")
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("no object is large enough")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("no object is copied")
    }
}

#[async_trait::async_trait]
impl PaginatedListStore for Line {
    /// In pages of a few keys, between which others go on.
    async fn list_paginated(
        &self,
        folder: Option<&str>,
        options: PaginatedListOptions,
    ) -> Result<PaginatedListResult> {
        self.step().await?;
        let (objects, folder) = (&self.server.objects, folder.map(Path::from));
        let mut result = objects.list_with_delimiter(folder.as_ref()).await?;
        let mut page_token = None;
        if options.delimiter.is_none() {
            let after = options.page_token.map_or(Path::ROOT, Path::from);
            let rest = objects.list_with_offset(folder.as_ref(), &after);
            result.objects = rest.take(fastrand::usize(1..8)).try_collect().await?;
            result.common_prefixes.clear();
            page_token = result.objects.last().map(|it| it.location.to_string());
        }
        let keys = result.objects.iter().map(|it| &it.location);
        let archived = keys.filter(|it| self.server.is_archived(it));
        let classes = archived.map(|it| (it.to_string(), "GLACIER".to_owned()));
        (result.extensions).insert(StorageClasses(Arc::new(classes.collect())));
        Ok(PaginatedListResult { result, page_token })
    }
}
