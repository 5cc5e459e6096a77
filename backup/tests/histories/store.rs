//! A bucket in memory as one caller sees it: slow at random, and perhaps cut off.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use davit_backup::Bucket;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

#[derive(Clone, Debug)]
pub struct Line {
    objects: Arc<InMemory>,
    /// It is cut when these are used up, which may be between a request and its answer.
    steps: Arc<AtomicI64>,
    pub read: Arc<Mutex<BTreeSet<Path>>>,
}

impl Line {
    pub fn new(objects: &Arc<InMemory>, steps: i64) -> Self {
        Self {
            objects: objects.clone(),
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
            false => Err(Error::Generic {
                store: "line",
                source: "it is cut".into(),
            }),
        }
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
        let put = self.objects.put(path, body).await;
        self.step().await.and(put)
    }

    async fn get_opts(&self, path: &Path, _: GetOptions) -> Result<GetResult> {
        self.step().await?;
        self.read.lock().unwrap().insert(path.clone());
        self.objects.get(path).await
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
                line.objects.delete(&path).await.map(|()| path)
            }
        };
        paths.and_then(delete).boxed()
    }

    /// In pages of a few keys, between which others go on.
    fn list(&self, folder: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let page = async |(line, folder, after): (Self, Option<Path>, Path)| {
            line.step().await?;
            let rest = line.objects.list_with_offset(folder.as_ref(), &after);
            let page: Vec<_> = rest.take(fastrand::usize(1..8)).try_collect().await?;
            let last = page.last().map(|it| it.location.clone());
            Ok::<_, Error>(last.map(|last| (stream::iter(page).map(Ok), (line, folder, last))))
        };
        let start = (self.clone(), folder.cloned(), Path::ROOT);
        stream::try_unfold(start, page).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, folder: Option<&Path>) -> Result<ListResult> {
        self.step().await?;
        self.objects.list_with_delimiter(folder).await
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
